// Things in order of time, and the parts of a period that they cover.
#pragma once

#include <algorithm>
#include <vector>

#include "fr_dump/model/coverage.h"

namespace contprof::causes {

inline constexpr std::int64_t kMsNs = 1'000'000;

inline double ms_of(Period time) { return time.seconds() * 1e3; }
inline Period common(Period a, Period b) {
  const std::int64_t begin = std::max(a.begin_ns, b.begin_ns);
  return {begin, std::max(begin, std::min(a.end_ns, b.end_ns))};
}
inline Period widened(Period time, std::int64_t ns) {
  return {time.begin_ns - ns, time.end_ns + ns};
}

struct Stretch {
  Period time;
};

// Of anything with a `time`. After flatten() or join() no two overlap, which the searches need.
template <typename T>
struct Track {
  std::vector<T> items;

  // Keeps the outermost.
  void flatten() {
    sort();
    std::size_t kept = 0;
    for (T& item : items) {
      if (kept != 0) item.time.begin_ns = std::max(item.time.begin_ns, items[kept - 1].time.end_ns);
      if (item.time.begin_ns < item.time.end_ns) items[kept++] = item;
    }
    items.resize(kept);
  }

  // Makes one of those that are at most this far apart.
  void join(std::int64_t apart_ns = 0) {
    sort();
    std::size_t kept = 0;
    for (const T& item : items) {
      if (kept != 0 && item.time.begin_ns - items[kept - 1].time.end_ns <= apart_ns) {
        items[kept - 1].time.end_ns = std::max(items[kept - 1].time.end_ns, item.time.end_ns);
      } else {
        items[kept++] = item;
      }
    }
    items.resize(kept);
  }

  // The first that ends later.
  auto after(std::int64_t ns) const {
    return std::partition_point(items.begin(), items.end(),
                                [ns](const T& item) { return item.time.end_ns <= ns; });
  }

  const T* at(std::int64_t ns) const {
    const auto found = after(ns);
    return found != items.end() && found->time.begin_ns <= ns ? &*found : nullptr;
  }

  // Calls inside(part, item) and outside(part) in order, for all of `time`.
  template <typename Inside, typename Outside>
  void split(Period time, Inside inside, Outside outside) const {
    std::int64_t done = time.begin_ns;
    for (auto item = after(done); item != items.end() && done < time.end_ns; ++item) {
      if (item->time.begin_ns >= time.end_ns) break;
      const Period part = common(item->time, time);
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

  double ms_within(Period time) const {
    double ms = 0;
    each(time, [&ms](Period part, const T&) { ms += ms_of(part); });
    return ms;
  }

  // From 0 to 1.
  double share_outside(Period time) const {
    return ms_of(time) > 0 ? std::max(0.0, 1 - ms_within(time) / ms_of(time)) : 1;
  }

  bool meets(Period time) const {
    const auto found = after(time.begin_ns - 1);
    return found != items.end() && found->time.begin_ns <= time.end_ns;
  }

  Period whole() const {
    return items.empty() ? Period{} : Period{items.front().time.begin_ns, items.back().time.end_ns};
  }

 private:
  void sort() {
    std::sort(items.begin(), items.end(), [](const T& a, const T& b) {
      return std::pair(a.time.begin_ns, b.time.end_ns) < std::pair(b.time.begin_ns, a.time.end_ns);
    });
  }
};

using Times = Track<Stretch>;

}  // namespace contprof::causes
