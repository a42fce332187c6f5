// A Period is a stretch of time in nanoseconds since the epoch.
#pragma once

#include <algorithm>
#include <cstdint>

namespace contprof {

inline constexpr std::int64_t kMsNs = 1'000'000;
inline constexpr std::int64_t kSecondNs = 1'000'000'000;

constexpr double to_ms(std::int64_t ns) { return static_cast<double>(ns) / 1e6; }

struct Period {
  std::int64_t begin_ns = 0;
  std::int64_t end_ns = 0;

  std::int64_t ns() const { return end_ns - begin_ns; }
  double ms() const { return to_ms(ns()); }
  double seconds() const { return static_cast<double>(ns()) / 1e9; }
  // Periods that only touch also meet.
  bool meets(Period other) const { return begin_ns <= other.end_ns && other.begin_ns <= end_ns; }
  bool contains(Period other) const { return begin_ns <= other.begin_ns && other.end_ns <= end_ns; }
  // It has no length if they do not meet.
  Period within(Period other) const {
    const std::int64_t begin = std::max(begin_ns, other.begin_ns);
    return {begin, std::max(begin, std::min(end_ns, other.end_ns))};
  }
  Period hull(Period other) const {
    return {std::min(begin_ns, other.begin_ns), std::max(end_ns, other.end_ns)};
  }
  Period widened(std::int64_t by_ns) const { return {begin_ns - by_ns, end_ns + by_ns}; }
  Period shifted(std::int64_t by_ns) const { return {begin_ns + by_ns, end_ns + by_ns}; }
};

// These two have no length that can be taken.
inline constexpr Period kAnyTime{INT64_MIN, INT64_MAX};
inline constexpr Period kNoTime{INT64_MAX, INT64_MIN};

}  // namespace contprof
