// A Summary is what one recording holds, in short lists with the largest first.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "dump/json.h"
#include "fr_dump/analysis/page.h"
#include "fr_dump/analysis/stats/stats.h"
#include "fr_dump/analysis/summary/threads.h"
#include "fr_dump/model/gpu_errors.h"

namespace contprof::summary {

struct StackTotals {
  std::string name;  // its key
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
  std::vector<Timing> spans;
  std::vector<Timing> ops;
  std::vector<Timing> kernels;       // copies and memsets too
  std::vector<Timing> gaps;          // by reason
  double ops_recorded_share = 1;     // of the time, under max_overhead
  std::vector<PendingWork> pending;  // the first on each stream
  std::uint64_t pending_launches = 0;
  std::vector<StackTotals> stacks;          // by time on a CPU, then by time
  std::vector<StackTotals> subject_stacks;  // of the slow range's thread, while it lasted
  std::optional<double> detail_ms;          // for how long short ops are held, if that is less
  GpuErrors gpu_errors;
  std::optional<stats::Stats> stats;  // if they were asked for
};

// Reads the source several times. Only the JSON shows the stats.
Summary summarize(StoredSource& source, bool with_stats = false);

void add_summary(Page& page, const Summary& summary, const std::string& path);
// This has what the dump is, what it lacks, and where its threads were, in a dozen lines.
void add_brief_summary(Page& page, const Summary& summary, const std::string& path);
void add_fields(Json& json, const Summary& summary, const std::string& path,
                const std::vector<std::string>& warnings);

void add_exceptions(Page& page, const Summary& summary);
// One line for each group of threads, so that the stuck lines fit on the first screen.
void add_thread_list(Page& page, const Summary& summary, std::size_t most_groups);
void add_thread_stacks(Page& page, const Summary& summary);

}  // namespace contprof::summary
