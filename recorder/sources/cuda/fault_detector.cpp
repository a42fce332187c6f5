#include "recorder/sources/cuda/fault_detector.h"

#include <algorithm>
#include <utility>

namespace contprof::cuda {
namespace {

constexpr std::uint64_t kLeastWork = 100;
constexpr std::uint64_t kLeastLaunches = 8;
// A hung GPU gives no work either, but then the program soon stops launching.
constexpr int kLeastRounds = 4;

}  // namespace

std::uint64_t FaultDetector::update(const RecordCounts& counts) {
  unchecked_.timed_work += counts.timed_work;
  unchecked_.untimed_work += counts.untimed_work;
  if (unchecked_.timed_work + unchecked_.untimed_work >= kLeastWork) {
    gives_no_times_ = unchecked_.untimed_work > unchecked_.timed_work;
    unchecked_.timed_work = unchecked_.untimed_work = 0;
  }

  unchecked_.graph_launches += counts.graph_launches;
  if (counts.graph_work != 0) {
    rounds_without_graph_work_ = 0;
    unchecked_.graph_launches = unanswered_launches_ = 0;
  } else if (unchecked_.graph_launches >= kLeastLaunches) {
    rounds_without_graph_work_ = std::min(rounds_without_graph_work_ + 1, kLeastRounds);
    unanswered_launches_ += std::exchange(unchecked_.graph_launches, 0);
  }
  return rounds_without_graph_work_ == kLeastRounds ? std::exchange(unanswered_launches_, 0) : 0;
}

std::string_view FaultDetector::fault() const {
  if (gives_no_times_) return "CUPTI has stopped giving times for GPU work";
  if (rounds_without_graph_work_ == kLeastRounds)
    return "CUPTI gives no kernels for graph launches";
  return {};
}

}  // namespace contprof::cuda
