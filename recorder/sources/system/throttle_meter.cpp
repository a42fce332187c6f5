#include "recorder/sources/system/throttle_meter.h"

#include <algorithm>

#include "base/process.h"

namespace contprof {
namespace {
namespace cgroup {

// Since Linux 6.6. It includes quotas further up, even those that a container cannot see, and is
// far cheaper to read than cpu.stat.
constexpr const char* kLocalFile = "/cpu.stat.local";

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t at = 0; at <= text.size(); at += parts.back().size() + 1) {
    parts.push_back(text.substr(at, text.find(separator, at) - at));
  }
  return parts;
}

bool lists_cpu(std::string_view names) { return std::ranges::count(split(names, ','), "cpu") != 0; }

std::string read_whole(const std::string& path) {
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 4096> piece{};
  for (ssize_t size = 0; (size = ::read(file.get(), piece.data(), piece.size())) > 0;) {
    text.append(piece.data(), size);
  }
  return text;
}

// mountinfo writes a space as \040.
std::string unescaped(std::string_view field) {
  std::string text;
  for (std::size_t at = 0; at < field.size(); ++at) {
    unsigned code = static_cast<unsigned char>(field[at]);
    if (code == '\\' && at + 3 < field.size()) {
      std::from_chars(&field[at + 1], &field[at + 1] + 3, code, 8);
      at += 3;
    }
    text += static_cast<char>(code);
  }
  return text;
}

struct Place {
  bool is_v1 = false;
  std::string path;  // empty if there is none
};

// Where both versions are mounted, the controller is v1's if that lists it.
Place place_in(std::string_view membership) {
  Place place;
  for (const std::string_view line : split(membership, '\n')) {
    const std::vector<std::string_view> fields = split(line, ':');
    if (fields.size() < 3) continue;
    const std::string path(line.substr(fields[0].size() + fields[1].size() + 2));
    if (lists_cpu(fields[1])) return {true, path};
    if (fields[1].empty()) place.path = path;
  }
  return place;
}

std::vector<std::string> folders_of(const Place& place, std::string_view mounts) {
  std::vector<std::string> best;
  if (place.path.empty() || place.path.starts_with("/..")) return best;
  const std::string path = place.path == "/" ? "" : place.path;
  for (const std::string_view line : split(mounts, '\n')) {
    // ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS
    const std::vector<std::string_view> fields = split(line, ' ');
    if (fields.size() < 10) continue;
    const std::string_view type = fields[fields.size() - 3];
    if (place.is_v1 ? type != "cgroup" || !lists_cpu(fields.back()) : type != "cgroup2") continue;
    // A container may have only its own part of the tree.
    const std::string root = fields[3] == "/" ? "" : unescaped(fields[3]);
    if (!(path + "/").starts_with(root + "/")) continue;
    std::vector<std::string> folders;
    for (std::string below = path.substr(root.size());; below.erase(below.rfind('/'))) {
      folders.push_back(unescaped(fields[4]) + below);
      if (below.empty()) break;
    }
    // A later mount may have covered this one.
    if (folders.size() > best.size() && access(folders[0].c_str(), F_OK) == 0) best = folders;
  }
  return best;
}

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

}  // namespace cgroup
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
    folders_ = cgroup::folders_of(cgroup::place_in(membership),
                                  cgroup::read_whole(process_folder_ + "/mountinfo"));
    has_local_file_ = !folders_.empty() &&
                      cgroup::throttled_ms_in(read_small_file(folders_[0] + cgroup::kLocalFile));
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
  if (has_local_file_) return {folders_[0] + cgroup::kLocalFile};
  std::vector<std::string> paths;
  for (const std::string& folder : folders_) {
    if (cgroup::has_quota(folder)) paths.push_back(folder + "/cpu.stat");
  }
  return paths;
}

std::optional<double> ThrottleMeter::read_sum() {
  double sum = 0;
  for (KeptFile& file : files_) {
    const std::optional<double> ms = cgroup::throttled_ms_in(file.read());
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
