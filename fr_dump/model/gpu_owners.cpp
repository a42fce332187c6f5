// Finds the range around each CUDA call, by sweeping through both in the order of their starts.
#include <tuple>

#include "fr_dump/model/gpu_links.h"
#include "fr_dump/model/spill/spill_sorter.h"

namespace contprof {
namespace {

using ThreadMoment = std::pair<std::uint32_t, std::int64_t>;

struct PlacedCall {
  std::int64_t start_ns;
  std::int64_t end_ns;
  std::uint32_t tid;
  std::uint32_t index;

  ThreadMoment start() const { return {tid, start_ns}; }
  auto key() const { return std::tuple(tid, start_ns, -end_ns, index); }
};

struct RangeWithCalls {
  std::int64_t start_ns;
  std::int64_t end_ns;
  std::uint32_t tid;
  Ordinal ordinal;
  Ordinal owner;  // itself if it can be one, and on the stack else the nearest around it
  std::uint32_t owner_name;

  // Of two with the same times, the outer ended last.
  auto key() const { return std::tuple(tid, start_ns, -end_ns, ~ordinal); }
};

bool shares_a_track_with_calls(const Event& event) {
  const Category category = event.category;
  return (event.flags & kOverlapping) == 0 &&
         (traits(category).timed || category == Category::kGc || category == Category::kCompile ||
          category == Category::kPythonCall || category == Category::kImported);
}

SpillVector<PlacedCall> in_order_of_start(SpillVector<GpuLinks::Call>& calls) {
  SpillSorter<PlacedCall> sorter;
  for (std::uint32_t i = 0; i < calls.size(); ++i) {
    sorter.add({calls[i].start_ns, calls[i].end_ns, calls[i].tid, i});
  }
  SpillVector<PlacedCall> placed;
  sorter.drain([&](const PlacedCall& call) {
    if (!placed.empty()) {
      const PlacedCall& before = placed.back();
      if (before.tid == call.tid && call.start_ns < before.end_ns && before.end_ns < call.end_ns) {
        calls[call.index].nests = false;
      }
    }
    placed.push_back(call);
  });
  return placed;
}

// The ranges that are open at a moment of one thread. Their ends never rise towards the top.
class OpenRangeStack {
 public:
  void push(RangeWithCalls range) {
    close(range.tid, range.end_ns - 1);
    if (range.owner == 0 && !open_.empty()) {
      range.owner = open_.back().owner;
      range.owner_name = open_.back().owner_name;
    }
    open_.push_back(range);
  }

  void settle(GpuLinks::Call& call) {
    close(call.tid, call.start_ns);
    const std::size_t around = open_.partition_point(
        [&call](const RangeWithCalls& range) { return range.end_ns >= call.end_ns; });
    if (around < open_.size() && open_[around].start_ns < call.start_ns) call.nests = false;
    if (around == 0) return;
    call.owner = open_[around - 1].owner;
    call.owner_name = open_[around - 1].owner_name;
  }

 private:
  void close(std::uint32_t tid, std::int64_t ns) {
    while (!open_.empty() && (open_.back().tid != tid || open_.back().end_ns <= ns)) {
      open_.pop_back();
    }
  }

  SpillVector<RangeWithCalls> open_;
};

}  // namespace

void GpuLinks::find_owners(EventSource& source) {
  const SpillVector<PlacedCall> placed = in_order_of_start(calls_);
  SpillSorter<RangeWithCalls> ranges;
  for_each_event(source, [&](Ordinal ordinal, const Event& range) {
    if (!shares_a_track_with_calls(range)) return;
    const std::size_t first = placed.partition_point([&range](const PlacedCall& call) {
      return call.start() < ThreadMoment(range.tid, range.start_ns);
    });
    if (first > 0) {
      const PlacedCall& before = placed[first - 1];
      if (before.tid == range.tid && range.start_ns < before.end_ns &&
          before.end_ns < range.end_ns) {
        calls_[before.index].nests = false;
      }
    }
    if (first == placed.size() || placed[first].start() >= ThreadMoment(range.tid, range.end_ns)) {
      return;
    }
    const bool can_own = traits(range.category).timed;
    ranges.add({range.start_ns, range.end_ns, range.tid, ordinal, can_own ? ordinal : 0,
                can_own ? owner_names_.intern(range.name) : 0});
  });

  OpenRangeStack open;
  std::size_t next = 0;
  const auto settle_next = [&] {
    Call& call = calls_[placed[next++].index];
    open.settle(call);
    if (call.owner == 0) return;
    while (owners_.size() <= call.owner / 64) owners_.push_back(0);
    owners_[call.owner / 64] |= std::uint64_t{1} << call.owner % 64;
  };
  ranges.drain([&](const RangeWithCalls& range) {
    const ThreadMoment start(range.tid, range.start_ns);
    while (next < placed.size() && placed[next].start() < start) settle_next();
    open.push(range);
  });
  while (next < placed.size()) settle_next();
}

}  // namespace contprof
