// A SliceStream nests a recording's ranges. Events come by lane and in the order of their ends, so
// it sorts them, in bounded memory, and then gives each thread's with their parents and self time.
#pragma once

#include <concepts>
#include <optional>
#include <tuple>
#include <utility>

#include "dump/period.h"
#include "fr_dump/model/spill/external_sorter.h"
#include "fr_dump/model/spill/spill_vector.h"
#include "recorder/event.h"

namespace contprof {

// The outer of two ranges ends last, so it comes later in the stream. But those that a cut has
// left unfinished come outermost first, and a CUDA call, whenever it comes, is inside.
inline std::int64_t nesting_order(const Event& event, std::int64_t ordinal) {
  constexpr std::int64_t kOutermost = -(std::int64_t{1} << 48);
  if (event.category == Category::kCudaCall) return ordinal;
  return (event.flags & kUnfinished) != 0 ? kOutermost + ordinal : -ordinal;
}

// A Slice is a stretch of one thread's time. Users of the stream add their own fields to it.
struct Slice {
  Period time;
  std::int64_t order = 0;  // of slices with the same times, the lowest is outermost
  std::uint32_t tid = 0;
  bool nests = true;  // otherwise it is only placed in time, and is never a parent

  auto key() const { return std::tuple(tid, time.begin_ns, -time.end_ns, order); }
};

template <std::derived_from<Slice> T>
class SliceStream {
  struct Ignore {
    void operator()(const auto& /*anything*/) const {}
  };

 public:
  explicit SliceStream(SortLimits limits = {}) : sorter_(limits) {}

  void add(const T& slice) { sorter_.add(slice); }

  // The slices that are open at this point of drain(), outermost first.
  SpillVector<T>& open() { return open_; }
  T* innermost() { return open_.empty() ? nullptr : &open_.back(); }

  // Goes through one thread after another, in the order of time.
  //  - begin(T&) gets each slice, while innermost() is its parent. It may clear `nests`. A slice
  //    that outlasts its parent is then cut short.
  //  - elapse(Period) gets all time from a thread's first slice on. It is innermost()'s self time.
  //  - end(T&) gets each slice that nests, while it is still innermost().
  template <typename Begin, typename Elapse = Ignore, typename End = Ignore>
  void drain(const Begin& begin, const Elapse& elapse = {}, const End& end = {}) {
    std::optional<std::uint32_t> tid;
    std::int64_t now_ns = 0;
    const auto advance_to = [&](std::int64_t ns) {
      for (;;) {
        T* inner = innermost();
        const std::int64_t next_ns = inner != nullptr ? std::min(ns, inner->time.end_ns) : ns;
        if (next_ns > now_ns) elapse(Period{std::exchange(now_ns, next_ns), next_ns});
        if (inner == nullptr || inner->time.end_ns > ns) return;
        end(*inner);
        open_.pop_back();
      }
    };
    sorter_.drain([&](T slice) {
      if (tid != slice.tid) {
        if (tid) advance_to(INT64_MAX);
        tid = slice.tid;
        now_ns = slice.time.begin_ns;
      }
      // What does not nest belongs inside a slice that begins with it, even one of no length.
      if (slice.nests || slice.time.begin_ns != now_ns) advance_to(slice.time.begin_ns);
      begin(slice);
      if (!slice.nests) return;
      if (const T* parent = innermost()) slice.time = slice.time.within(parent->time);
      open_.push_back(slice);
    });
    if (tid) advance_to(INT64_MAX);
  }

 private:
  ExternalSorter<T> sorter_;
  SpillVector<T> open_;
};

}  // namespace contprof
