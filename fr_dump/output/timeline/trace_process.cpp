#include "fr_dump/output/timeline/trace_process.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "dump/dump_folder.h"

namespace contprof::timeline {

std::vector<TraceProcess> TraceProcess::place(std::span<const Recording> processes,
                                              const JobClock& clock) {
  std::map<std::pair<std::string, std::uint32_t>, int> recordings_of;
  for (const Recording& process : processes)
    ++recordings_of[{process.info().host, process.info().pid}];
  const auto next_id = std::make_shared<std::uint32_t>(kFirstMadeUpId);
  std::set<std::uint32_t> taken;
  std::vector<TraceProcess> placed;
  for (const Recording& process : processes) {
    const RecordingInfo& info = process.info();
    TraceProcess& one = placed.emplace_back();
    one.position_ = placed.size() - 1;
    one.pid_ = info.pid;
    one.name_ = info.program + " on " + info.host;
    if (info.rank) one.name_.insert(0, fmt::format("rank {}: ", info.rank->rank));
    one.clock_note_ = clock.note_on(info);
    if (processes.size() == 1) break;
    one.next_id_ = next_id;
    if (info.pid >= kFirstMadeUpId || !taken.insert(info.pid).second) one.pid_ = (*next_id)++;
    one.name_ += fmt::format(", pid {}", info.pid);
    if (recordings_of[{info.host, info.pid}] > 1) {
      one.name_ += fmt::format(", until {}.{:03} UTC", format_utc(info.end_ns, "%H:%M:%S"),
                               info.end_ns / 1'000'000 % 1000);
    }
  }
  std::vector<std::size_t> order(placed.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [processes](std::size_t i) {
    const std::optional<RankInfo>& place = processes[i].info().rank;
    return place ? place->rank : UINT32_MAX;
  });
  for (std::size_t i = 0; i < order.size(); ++i) placed[order[i]].shown_at_ = i;
  return placed;
}

// It leaves room for the process's devices to follow it.
std::uint64_t TraceProcess::sort_index() const { return shown_at_ * 1000; }

void TraceProcess::announce(TraceWriter& out) const {
  out.name_process(pid_, name_, clock_note_,
                   is_alone() ? std::nullopt : std::optional(sort_index()));
}

std::uint32_t TraceProcess::device_pid(std::uint32_t device, TraceWriter& out) {
  const auto [found, is_new] = device_pids_.try_emplace(device, device);
  std::uint32_t& pid = found->second;
  if (!is_new) return pid;
  std::string name = "GPU " + std::to_string(device);
  if (!is_alone()) {
    pid = (*next_id_)++;
    name += " of " + name_;
  } else if (device == pid_) {  // in a container the program's own pid can be that small
    pid = kFirstMadeUpId + device;
  }
  out.name_process(pid, name, {}, sort_index() + 1 + device);
  return pid;
}

}  // namespace contprof::timeline
