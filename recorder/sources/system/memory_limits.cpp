#include "recorder/sources/system/memory_limits.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/file.h"
#include "base/process.h"
#include "recorder/ring/shared_bytes.h"
#include "recorder/sources/system/cgroups.h"

namespace contprof {
namespace {
namespace limits {

namespace fs = std::filesystem;

struct Names {
  const char* limit;
  const char* used;
  std::array<const char*, 3> reclaimable;  // in memory.stat
  const char* events;
};
constexpr Names kV1{"/memory.limit_in_bytes",
                    "/memory.usage_in_bytes",
                    {"total_inactive_file", "total_active_file", "slab_reclaimable"},
                    "/memory.oom_control"};
constexpr Names kV2{"/memory.max",
                    "/memory.current",
                    {"inactive_file", "active_file", "slab_reclaimable"},
                    "/memory.events"};

bool exists(const std::string& path) { return access(path.c_str(), R_OK) == 0; }

std::int64_t read_number(const std::string& path) {
  return number_in<std::int64_t>(read_small_file(path));
}

std::vector<pid_t> members_of(const std::string& cgroup) {
  constexpr int kMostEntries = 4096;
  std::vector<pid_t> pids;
  std::error_code error;
  int entries = 0;
  for (fs::recursive_directory_iterator at(cgroup, error), end;
       !error && at != end && ++entries < kMostEntries; at.increment(error)) {
    if (at->path().filename() != "cgroup.procs") continue;
    const std::string text = read_whole_file(at->path());
    for (const std::string_view line : split(text, '\n')) pids.push_back(number_in<pid_t>(line));
  }
  return pids;
}

std::vector<pid_t> processes_in(const std::string& proc) {
  std::vector<pid_t> pids;
  std::error_code error;
  for (fs::directory_iterator at(proc, error), end; !error && at != end; at.increment(error))
    pids.push_back(number_in<pid_t>(at->path().filename().native()));
  return pids;
}

}  // namespace limits
}  // namespace

void MemoryLimits::follow_cgroup() {
  std::string membership = read_small_file(proc_ + "/self/cgroup");
  if (membership == membership_ || membership.empty()) return;
  membership_ = std::move(membership);
  folders_ = cgroup_folders("memory", membership_, proc_ + "/self");
  if (folders_.empty()) return;
  is_v1_ = limits::exists(folders_[0] + limits::kV1.limit);
  const std::string events = folders_[0] + (is_v1_ ? limits::kV1 : limits::kV2).events;
  const std::string pressure = folders_[0] + "/memory.pressure";
  if (read_small_file(events).find("\noom_kill ") != std::string::npos) oom_file_ = events;
  if (limits::exists(pressure)) pressure_file_ = pressure;
}

MemoryLimit MemoryLimits::read_shared() {
  follow_cgroup();
  const std::string host = read_small_file(proc_ + "/meminfo");
  host_shared_ = field_of(host, "Shmem:");
  // The host runs out only when its swap does too.
  const std::int64_t total = field_of(host, "MemTotal:") + field_of(host, "SwapTotal:");
  MemoryLimit nearest{memory::LimitKind::kHost, total,
                      total - field_of(host, "MemAvailable:") - field_of(host, "SwapFree:")};
  const limits::Names& names = is_v1_ ? limits::kV1 : limits::kV2;
  for (const std::string& folder : folders_) {
    MemoryLimit limit{memory::LimitKind::kCgroup, limits::read_number(folder + names.limit)};
    if (limit.size <= 0 || (total != 0 && limit.size >= total)) continue;
    limit.used = limits::read_number(folder + names.used);
    const std::string statistics = read_small_file(folder + "/memory.stat");
    for (const char* key : names.reclaimable) limit.used -= field_of(statistics, key);
    limit.folder = folder;
    if (nearest.size == 0 || limit.left() < nearest.left()) nearest = std::move(limit);
  }
  return nearest;
}

std::int64_t MemoryLimits::read_pressure_ms() const {
  const auto us = number_after(read_small_file(pressure_file_), "total=");
  return static_cast<std::int64_t>(us.value_or(0) / 1000);
}

memory::Neighbours MemoryLimits::read_neighbours(const MemoryLimit& limit) const {
  std::vector<std::pair<std::int64_t, pid_t>> sizes;
  for (const pid_t pid :
       limit.folder.empty() ? limits::processes_in(proc_) : limits::members_of(limit.folder)) {
    if (pid == 0 || pid == getpid()) continue;
    const std::string status = read_small_file(proc_ + "/" + std::to_string(pid) + "/status");
    if (const std::int64_t bytes = field_of(status, "RssAnon:")) sizes.emplace_back(bytes, pid);
  }
  std::ranges::sort(sizes, std::greater());
  memory::Neighbours largest{};
  for (std::size_t i = 0; i < std::min(largest.size(), sizes.size()); ++i) {
    const auto [bytes, pid] = sizes[i];
    largest[i] = {bytes, static_cast<std::uint32_t>(pid), descends_from(pid, getpid()) ? 1U : 0U,
                  padded<16>(process_status(pid).value_or(ProcessStatus{}).name)};
  }
  return largest;
}

}  // namespace contprof
