// A ThrottleMeter tells how long CPU quotas have held the process's cgroup back, in cgroups v1 and
// v2.
#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "base/own_files.h"

namespace contprof {

class ThrottleMeter {
 public:
  explicit ThrottleMeter(std::string process_folder = "/proc/self");

  // Follows the process into another cgroup, and notices new quotas.
  void rescan();
  // A sum over CPUs, which never falls. Nothing if the cgroup is not to be seen.
  std::optional<double> throttled_ms();

 private:
  std::vector<std::string> files_to_read() const;
  std::optional<double> read_sum();

  std::string process_folder_;
  KeptFile membership_file_;
  std::string membership_;
  std::vector<std::string> folders_;  // its cgroup's, then those above
  bool has_local_file_ = false;
  std::vector<std::string> paths_;
  std::list<KeptFile> files_;
  std::optional<double> total_ms_;
  double last_sum_ms_ = 0;
};

}  // namespace contprof
