#include "recorder/sources/system/throttle_meter.h"

#include <algorithm>

#include "base/process.h"
#include "recorder/sources/system/cgroups.h"

namespace contprof {
namespace {
namespace throttling {

// Since Linux 6.6. It includes quotas further up, even those that a container cannot see, and is
// far cheaper to read than cpu.stat.
constexpr const char* kLocalFile = "/cpu.stat.local";

bool has_quota(const std::string& folder) {
  const std::string quota =
      read_small_file(folder + "/cpu.max") + read_small_file(folder + "/cpu.cfs_quota_us");
  return number_after(quota, "").has_value();  // else "max" or -1
}

std::optional<double> throttled_ms_in(std::string_view statistics) {
  if (const auto us = number_after(statistics, "throttled_usec ")) return *us / 1e3;
  if (const auto ns = number_after(statistics, "throttled_time ")) return *ns / 1e6;
  return std::nullopt;
}

}  // namespace throttling
}  // namespace

ThrottleMeter::ThrottleMeter(std::string process_folder)
    : process_folder_(std::move(process_folder)), membership_file_(process_folder_ + "/cgroup") {
  rescan();
}

void ThrottleMeter::rescan() {
  const std::string_view membership = membership_file_.read();
  if (membership == membership_ && has_local_file_) return;
  if (membership != membership_ && !membership.empty()) {
    membership_ = membership;
    folders_ = cgroup_folders("cpu", membership, process_folder_);
    has_local_file_ =
        !folders_.empty() &&
        throttling::throttled_ms_in(read_small_file(folders_[0] + throttling::kLocalFile));
  }
  std::vector<std::string> paths = files_to_read();
  if (paths == paths_) return;
  if (total_ms_) throttled_ms();  // what the old files have counted since the last reading
  paths_ = std::move(paths);
  files_.clear();
  for (const std::string& path : paths_) files_.emplace_back(path);
  if (total_ms_) last_sum_ms_ = read_sum().value_or(0);
}

std::vector<std::string> ThrottleMeter::files_to_read() const {
  if (has_local_file_) return {folders_[0] + throttling::kLocalFile};
  std::vector<std::string> paths;
  for (const std::string& folder : folders_) {
    if (throttling::has_quota(folder)) paths.push_back(folder + "/cpu.stat");
  }
  return paths;
}

std::optional<double> ThrottleMeter::read_sum() {
  double sum = 0;
  for (KeptFile& file : files_) {
    const std::optional<double> ms = throttling::throttled_ms_in(file.read());
    if (!ms) return std::nullopt;
    sum += *ms;
  }
  return sum;
}

std::optional<double> ThrottleMeter::throttled_ms() {
  const std::optional<double> sum = folders_.empty() ? std::nullopt : read_sum();
  if (!sum) return std::nullopt;
  total_ms_ = total_ms_.value_or(0) + std::max(*sum - std::exchange(last_sum_ms_, *sum), 0.0);
  return total_ms_;
}

}  // namespace contprof
