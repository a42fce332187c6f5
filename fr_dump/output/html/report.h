// A Report is all that the HTML page shows.
#pragma once

#include <span>
#include <string_view>

#include "dump/memory_report.h"
#include "dump/output.h"
#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/analysis/stats/stats.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/common/exporter.h"
#include "fr_dump/output/html/flame.h"
#include "fr_dump/output/html/timeline.h"

namespace contprof::html {

struct ProcessReport {
  const Recording* process = nullptr;
  std::int64_t shift_ns = 0;  // to the common clock
  std::string clock_note;
  stats::Stats stats;
  std::vector<stats::Trend> latencies;  // the explained range's name first
  Flames flames;
  std::optional<MemoryReport> memory{};
};

// What is set side by side, of every process.
struct RankRow {
  const Recording* process = nullptr;
  std::string unit;
  stats::StepTime usual;
  stats::StepTime incident;
  std::uint64_t collective_count = 0;
  double collective_ms = 0;
  double gpu_busy_ms = 0;
  double gpu_span_ms = 0;
};

struct Report {
  explain::Explanation explanation;
  std::optional<Subject> subject;  // in the first of `shown`, and on its clock
  Trigger trigger;
  // These two are on the common clock.
  std::int64_t trigger_ns = 0;
  Period focus;
  std::vector<ProcessReport> shown;  // the few that tell most
  std::vector<RankRow> ranks;        // those shown first
  std::size_t process_count = 0;
  Timeline timeline;  // of those shown
};

// The name under which the range and its like are listed.
std::string listed_name(const std::optional<Subject>& subject);

Report gather_report(std::span<Recording> processes, const std::string& request);
// See BoundedJson for the scale.
std::string report_json(const Report& report, double scale);

// One page of under 5 MB that needs nothing else.
void write_html(std::span<Recording> processes, const ExportOptions& options, Output& output);

// page/page.html with its styles and scripts inside. cmake/report_page.cmake defines it.
std::string_view page_template();

}  // namespace contprof::html
