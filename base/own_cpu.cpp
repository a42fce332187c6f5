#include "base/own_cpu.h"

#include <algorithm>
#include <atomic>
#include <ctime>

#include "base/process.h"

namespace contprof {
namespace {

constexpr std::array<std::string_view, 10> kOccasionalThreads{
    "contprof-touch", "contprof-rescue", "contprof-shapes", "contprof-probe", "contprof-dump",
    "contprof-ctl",   "contprof-torch",  "contprof-stop",   "contprof-call",  "contprof-ring"};

std::array<std::atomic<std::uint32_t>, OwnCpuMeter::kMostThreads> overhead_tids{};

}  // namespace

std::optional<std::int64_t> cpu_ns_of(std::uint32_t tid) {
  // As pthread_getcpuclockid() makes it, which would fault on a thread that has gone.
  const auto clock = static_cast<clockid_t>(~tid << 3 | 6);
  timespec used{};
  if (tid == 0 || clock_gettime(clock, &used) != 0) return std::nullopt;
  return used.tv_sec * 1'000'000'000 + used.tv_nsec;
}

Ticks own_cpu_time() { return cpu_ns_of(this_thread_id()).value_or(0) / kTickNs; }

CountedAsOverhead::CountedAsOverhead(std::string_view thread_name) {
  if (std::ranges::count(kOccasionalThreads, thread_name) != 0) return;
  for (std::size_t place = 0; place < overhead_tids.size() && !place_; ++place) {
    std::uint32_t none = 0;
    if (overhead_tids[place].compare_exchange_strong(none, this_thread_id())) place_ = place;
  }
}

CountedAsOverhead::~CountedAsOverhead() {
  if (place_) overhead_tids[*place_].store(0);
}

void CountedAsOverhead::forget_all_after_fork() {
  for (auto& tid : overhead_tids) tid.store(0);
}

std::int64_t OwnCpuMeter::take_ns() {
  std::int64_t sum = 0;
  for (std::size_t place = 0; place < last_.size(); ++place) {
    const std::uint32_t tid = overhead_tids[place].load();
    const std::optional<std::int64_t> used = cpu_ns_of(tid);
    if (used && tid == last_[place].tid)
      sum += std::max<std::int64_t>(*used - last_[place].used, 0);
    last_[place] = used ? Reading{tid, *used} : Reading{};
  }
  return sum;
}

}  // namespace contprof
