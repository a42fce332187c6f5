// An IntervalSet is a set of times, as periods that are in order and apart. An IntervalMap is the
// same with a value for each period.
#pragma once

#include <utility>

#include "dump/events.h"

namespace contprof {

// T is a Period, or has one as its `time`. The searches need items that are in order and do not
// overlap, as flatten() and IntervalSet::normalize() leave them.
template <typename T>
struct IntervalMap {
  std::vector<T> items;

  bool empty() const { return items.empty(); }

  // Where items overlap, it keeps the one that began first, or else the longer.
  void flatten() {
    sort();
    std::size_t kept = 0;
    for (T& item : items) {
      if (kept != 0) item.time.begin_ns = std::max(item.time.begin_ns, items[kept - 1].time.end_ns);
      if (item.time.ns() > 0) items[kept++] = item;
    }
    items.resize(kept);
  }

  // The first that ends later.
  auto after(std::int64_t ns) const {
    return std::partition_point(items.begin(), items.end(),
                                [ns](const T& item) { return time_of(item).end_ns <= ns; });
  }

  const T* at(std::int64_t ns) const {
    const auto found = after(ns);
    return found != items.end() && time_of(*found).begin_ns <= ns ? &*found : nullptr;
  }

  // Calls inside(part, item) and outside(part) in order, for all of `time`.
  template <typename Inside, typename Outside>
  void split(Period time, Inside inside, Outside outside) const {
    std::int64_t done = time.begin_ns;
    for (auto item = after(done); item != items.end() && done < time.end_ns; ++item) {
      if (time_of(*item).begin_ns >= time.end_ns) break;
      const Period part = time_of(*item).within(time);
      if (part.begin_ns > done) outside(Period{done, part.begin_ns});
      inside(part, *item);
      done = part.end_ns;
    }
    if (done < time.end_ns) outside(Period{done, time.end_ns});
  }

  template <typename Inside>
  void each(Period time, Inside inside) const {
    split(time, inside, [](Period) {});
  }

  std::int64_t ns_within(Period time) const {
    std::int64_t ns = 0;
    each(time, [&ns](Period part, const T&) { ns += part.ns(); });
    return ns;
  }
  double ms_within(Period time) const { return to_ms(ns_within(time)); }
  double ms() const { return ms_within(hull()); }
  // From 0 to 1. It is 1 for a time of no length.
  double share_outside(Period time) const {
    return time.ns() > 0 ? 1 - ms_within(time) / time.ms() : 1;
  }

  bool meets(Period time) const {
    const auto found = after(time.begin_ns - 1);
    return found != items.end() && time_of(*found).begin_ns <= time.end_ns;
  }
  // Whether one item has all of it.
  bool covers(Period time) const {
    const auto found = after(time.end_ns - 1);
    return found != items.end() && time_of(*found).begin_ns <= time.begin_ns;
  }

  Period hull() const {
    return empty() ? Period{} : time_of(items.front()).hull(time_of(items.back()));
  }

 protected:
  static Period time_of(const T& item) {
    if constexpr (std::is_same_v<T, Period>) {
      return item;
    } else {
      return item.time;
    }
  }

  void sort() {
    std::sort(items.begin(), items.end(), [](const T& a, const T& b) {
      return std::pair(time_of(a).begin_ns, time_of(b).end_ns) <
             std::pair(time_of(b).begin_ns, time_of(a).end_ns);
    });
  }
};

struct IntervalSet : IntervalMap<Period> {
  IntervalSet() = default;
  explicit IntervalSet(Period time) { add(time); }

  // Periods may come in any order. Call normalize() after the last.
  void add(Period time) { items.push_back(time); }
  // The same in bounded memory: of very many periods the older half become one, so the set may
  // grow.
  void add_roughly(Period time);
  // Sorts the periods, and makes one of those that are at most this far apart.
  void normalize(std::int64_t apart_ns = 0);

  using IntervalMap::ms_within;
  double ms_within(const IntervalSet& other) const { return within(other).ms(); }
  // These two give no period of no length.
  IntervalSet within(const IntervalSet& other) const;
  IntervalSet without(const IntervalSet& other) const;
  IntervalSet shifted(std::int64_t ns) const;
  bool has_one_inside(Period time) const;
};

struct ThreadPeriod {
  std::uint32_t tid = 0;
  Period time;
};

}  // namespace contprof
