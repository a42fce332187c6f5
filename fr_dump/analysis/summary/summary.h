#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "dump/events.h"
#include "dump/json.h"
#include "fr_dump/analysis/summary/threads.h"
#include "fr_dump/model/gpu_errors.h"

namespace contprof {

namespace views {
struct Views;
}

struct NameTotals {
  std::string name;
  std::uint64_t count = 0;
  double total_ms = 0;  // including what is nested inside
  double max_ms = 0;
};

struct StackTotals {
  std::uint32_t tid = 0;
  std::vector<std::string> frames;  // innermost first
  std::uint64_t samples = 0;
  std::uint64_t gil_samples = 0;
  std::uint64_t on_cpu_samples = 0;
  double ms = 0;
};

struct PendingWork {
  std::string name;
  std::string launched_by;
  std::uint32_t device = 0;
  std::uint32_t stream = 0;
  std::uint32_t correlation = 0;
  std::uint64_t count = 0;  // on that stream
};

// Lists are largest first, and short.
struct Summary {
  RecordingInfo info;
  std::map<std::string, std::uint64_t> events;  // by category
  std::vector<OpenWork> open;
  std::uint64_t open_count = 0;
  std::vector<OpenWork> open_collectives;
  ThreadsAtMoment at_trouble;
  std::vector<NameTotals> spans;
  std::vector<NameTotals> ops;
  std::vector<NameTotals> kernels;   // copies and memsets too
  std::vector<NameTotals> gaps;      // by reason
  double ops_recorded_share = 1;     // of the time, under max_overhead
  std::vector<PendingWork> pending;  // the first on each stream
  std::uint64_t pending_launches = 0;
  std::vector<StackTotals> stacks;          // by time on a CPU, then by time
  std::vector<StackTotals> subject_stacks;  // of the slow range's thread, while it lasted
  GpuErrors gpu_errors;
  std::shared_ptr<const views::Views> views;  // if they were asked for
};

// Reads the source several times. Only the JSON shows the views.
Summary summarize(StoredSource& source, bool with_views = false);

std::string summary_text(const Summary& summary, const std::string& path);
void add_fields(Json& json, const Summary& summary, const std::string& path,
                const std::vector<std::string>& warnings);

}  // namespace contprof
