#include "triggers/job/fork_meter.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/own_cpu.h"
#include "base/process.h"
#include "base/text.h"

namespace contprof {

ForkMeter::Totals ForkMeter::read(const std::set<pid_t>& recorded) {
  // A page becomes private by a fault, so a child with few new ones has not changed.
  constexpr std::uint64_t kFewestFaults = 1024;
  // The thread has others' requests to answer.
  constexpr Ticks kLongestRound = ticks_from_ms(100);
  const Ticks began = now();
  const Ticks cpu_before = own_cpu_time();
  const std::string listed = read_small_file(fmt::format("/proc/self/task/{}/children", getpid()));
  std::map<pid_t, Child> known = std::exchange(children_, {});
  std::multimap<std::uint64_t, std::pair<pid_t, std::uint64_t>, std::greater<>> most_changed;
  for (const std::string_view word : split(listed, ' ')) {
    const auto pid = number_in<pid_t>(word);
    if (pid == 0 || recorded.contains(pid)) continue;
    if (auto child = known.extract(pid)) children_.insert(std::move(child));
    const std::optional<ProcessStatus> status = began >= due_ ? process_status(pid) : std::nullopt;
    if (!status) continue;
    if (!status->is_fork) {
      children_.erase(pid);
      continue;
    }
    const auto [child, is_new] = children_.try_emplace(pid);
    if (is_new) {
      child->second.first_anonymous =
          field_of(read_small_file(fmt::format("/proc/{}/status", pid)), "RssAnon:");
    }
    const std::uint64_t faults = status->minor_faults - child->second.faults;
    if (faults >= kFewestFaults) most_changed.insert({faults, {pid, status->minor_faults}});
  }
  for (const auto& [change, one] : most_changed) {
    if (now() - began > kLongestRound) break;
    Child& child = children_[one.first];
    const std::string pages = read_small_file(fmt::format("/proc/{}/smaps_rollup", one.first));
    const std::int64_t anonymous = field_of(pages, "Anonymous:");
    const std::int64_t own = std::min(field_of(pages, "Private_Dirty:"), anonymous);
    child.faults = one.second;
    child.totals = {own, own - std::clamp<std::int64_t>(anonymous - child.first_anonymous, 0, own)};
  }
  if (began >= due_) due_ = began + 200 * (own_cpu_time() - cpu_before);
  Totals sum;
  for (const auto& [pid, child] : children_) {
    sum.bytes += child.totals.bytes;
    sum.copied += child.totals.copied;
  }
  return sum;
}

}  // namespace contprof
