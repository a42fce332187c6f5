// Overlap can only be worked out in the order of time, and events come by lane and by thread. So
// each is reduced to an Interval, and a SweepLine goes through the sorted intervals.
#pragma once

#include <tuple>

#include "fr_dump/model/conventions.h"
#include "fr_dump/model/spill/external_sorter.h"

namespace contprof::stats {

struct Interval {
  // Of intervals with equal times, an earlier kind is around a later one.
  enum class Kind : std::uint8_t {
    kHole,    // short events are missing
    kGpuGap,  // the GPU was not recorded
    kUnit,    // a step, or a span that could stand for one
    kLoaderWait,
    kCollective,
    kNcclCall,  // a collective that is open until some thread next asks the GPU
    kGc,
    kOp,
    kComputeKernel,
    kCommunicationKernel,
    kTransfer,  // a copy or memset
  };

  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  Kind kind = Kind::kOp;
  std::uint32_t place = 0;  // its thread or device
  std::uint32_t row = 0;    // of a unit's name

  bool is_gpu_work() const { return kind >= Kind::kComputeKernel; }
  auto key() const { return std::tuple(start_ns, ~end_ns, kind); }
};

using IntervalSorter = ExternalSorter<Interval>;

// A SweepLine cuts time into stretches in each of which the same kinds of interval are under way.
class SweepLine {
 public:
  // Gives `visit` the begin and end of each stretch up to `ns`, during which it may call is_on().
  template <typename Visit>
  void advance(std::int64_t ns, const Visit& visit) {
    while (now_ns_ < ns) {
      std::int64_t next_ns = ns;
      for (const std::int64_t end_ns : ends_) {
        if (end_ns > now_ns_) next_ns = std::min(next_ns, end_ns);
      }
      visit(now_ns_, next_ns);
      now_ns_ = next_ns;
    }
  }

  // Advance to its start first.
  void add(const Interval& interval) {
    std::int64_t& end_ns = ends_[index_of(interval.kind)];
    end_ns = std::max(end_ns, interval.end_ns);
  }

  bool is_on(Interval::Kind kind) const { return ends_[index_of(kind)] > now_ns_; }

 private:
  std::int64_t now_ns_ = 0;
  std::array<std::int64_t, index_of(Interval::Kind::kTransfer) + 1> ends_{};
};

}  // namespace contprof::stats
