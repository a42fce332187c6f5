// Stats are the figures of one process that the report and the summary show, as plain data. They
// take one pass, and bounded memory.
#pragma once

#include <string>
#include <vector>

#include "fr_dump/analysis/stats/gpu.h"
#include "fr_dump/analysis/stats/operators.h"
#include "fr_dump/analysis/stats/steps.h"
#include "fr_dump/analysis/stats/trend.h"
#include "fr_dump/model/gpu_errors.h"
#include "fr_dump/model/recording.h"

namespace contprof::stats {

struct InputPipeline {
  Trend waits;               // for a DataLoader, in ms
  double in_process_ms = 0;  // the part in which it had no workers
};

// CountedTime is the time over which ops and kernels are added up.
struct CountedTime {
  Period window;  // what the recording is about
  IntervalSet whole;
  // False if the detail lane holds none of the window. `whole` is then the overview's.
  bool has_detail = true;
  double share_within_budget = 1;  // of the window: what max_overhead did not leave out
};

struct Stats {
  CountedTime covered;
  Steps steps;
  Operators operators;
  Kernels kernels;
  std::vector<DeviceTime> devices;
  GpuErrors gpu_errors;
  TopRows<Timing> gaps;  // by reason
  TopRows<Trend> counters;
  InputPipeline input;
  TopRows<TransferRow> collectives;
  std::uint64_t collective_count = 0;
  double collective_ms = 0;
  TopRows<Timing> ranges;          // steps, spans, annotations, observations and NVTX ranges
  TopRows<Timing> recompilations;  // by function
};

Stats read_stats(StoredSource& source, const Interest& interest);

// RecentWork finds where a recording's latest work begins. Stats of that alone take a moment,
// however large the recording is.
class RecentWork {
 public:
  explicit RecentWork(Period time) : time_(time) {}

  void count(const Event& event);
  Interest interest() const;

 private:
  Period time_;
  std::array<std::uint64_t, 4096> counts_{};  // by the time of their end
};

struct Recommendation {
  std::string topic;  // docs/report.md lists them
  std::string advice;
  std::string evidence;
  double share = 0;  // of the time that is at stake
};

// What would speed up all steps, not only a slow one. The few with the most at stake.
std::vector<Recommendation> recommend(const Stats& stats);

}  // namespace contprof::stats
