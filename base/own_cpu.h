// These measure the CPU time of the recorder's own threads.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/clock.h"

namespace contprof {

// Of a thread of this process. Nothing once it has ended.
std::optional<std::int64_t> cpu_ns_of(std::uint32_t tid);
// Of the calling thread.
Ticks own_cpu_time();

// While it lives, the calling thread's time counts as overhead. Not so for threads that only
// serve the start, the end or a dump.
class CountedAsOverhead {
 public:
  explicit CountedAsOverhead(std::string_view thread_name);
  CountedAsOverhead(const CountedAsOverhead&) = delete;
  CountedAsOverhead& operator=(const CountedAsOverhead&) = delete;
  ~CountedAsOverhead();

  static void forget_all_after_fork();

 private:
  std::optional<std::size_t> place_;
};

class OwnCpuMeter {
 public:
  static constexpr std::size_t kMostThreads = 32;

  // What those threads have used since the last call, which must have seen them too.
  std::int64_t take_ns();

 private:
  struct Reading {
    std::uint32_t tid = 0;
    std::int64_t used = 0;
  };
  std::array<Reading, kMostThreads> last_{};
};

}  // namespace contprof
