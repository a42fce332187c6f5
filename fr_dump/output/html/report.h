// All that the page shows.
#pragma once

#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/analysis/stats/views.h"
#include "fr_dump/output/html/flame.h"
#include "fr_dump/output/html/timeline.h"

namespace contprof::html {

struct ProcessReport {
  const Process* process = nullptr;
  std::int64_t shift_ns = 0;  // to the common clock
  std::string clock_note;
  views::Views views;
  std::vector<views::Trend> latencies;  // the explained range's name first
  views::Flames flames;
};

// What is set side by side, of every process.
struct RankRow {
  const Process* process = nullptr;
  std::string unit;
  views::StepTime usual;
  views::StepTime incident;
  std::uint64_t collective_count = 0;
  double collective_ms = 0;
  double gpu_busy_ms = 0;
  double gpu_span_ms = 0;
};

struct Report {
  Explanation explanation;
  std::optional<Subject> subject;  // in the first of `shown`, and on its clock
  Trigger trigger;
  // These two are on the common clock.
  std::int64_t trigger_ns = 0;
  Period focus;
  std::vector<ProcessReport> shown;  // the few that tell most
  std::vector<RankRow> ranks;        // those shown first
  std::size_t process_count = 0;
  views::Timeline timeline;  // of those shown
};

// The name under which the range and its like are listed.
std::string listed_name(const std::optional<Subject>& subject);

Report gather_report(std::span<Process> processes, const std::string& request);
// See BoundedJson for the scale.
std::string report_json(const Report& report, double scale);

}  // namespace contprof::html
