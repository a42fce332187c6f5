#include "fr_dump/model/interval_set.h"

namespace contprof {

void IntervalSet::add_roughly(Period time) {
  constexpr std::size_t kMost = 1 << 19;  // about two days of a stream's gaps
  if (time.ns() > 0) add(time);
  if (items.size() < kMost) return;
  normalize();
  const auto middle = items.begin() + std::ssize(items) / 2;
  middle->begin_ns = items.front().begin_ns;
  items.erase(items.begin(), middle);
}

void IntervalSet::normalize(std::int64_t apart_ns) {
  sort();
  std::size_t kept = 0;
  for (const Period time : items) {
    if (kept != 0 && time.begin_ns - items[kept - 1].end_ns <= apart_ns) {
      items[kept - 1] = items[kept - 1].hull(time);
    } else {
      items[kept++] = time;
    }
  }
  items.resize(kept);
}

IntervalSet IntervalSet::within(const IntervalSet& other) const {
  IntervalSet common;
  for (const Period time : other.items) {
    each(time, [&common](Period part, Period) {
      if (part.ns() > 0) common.add(part);
    });
  }
  return common;
}

IntervalSet IntervalSet::without(const IntervalSet& other) const {
  IntervalSet rest;
  for (const Period time : items) {
    other.split(
        time, [](Period, Period) {}, [&rest](Period part) { rest.add(part); });
  }
  return rest;
}

IntervalSet IntervalSet::shifted(std::int64_t ns) const {
  IntervalSet moved;
  for (const Period time : items) moved.add(time.shifted(ns));
  return moved;
}

bool IntervalSet::has_one_inside(Period time) const {
  const auto first = std::ranges::lower_bound(items, time.begin_ns, {}, &Period::begin_ns);
  return first != items.end() && first->end_ns <= time.end_ns;
}

}  // namespace contprof
