// MemoryLimits reads the limits on the process's memory, and how near each one is.
#pragma once

#include <string>
#include <vector>

#include "recorder/memory/readings.h"

namespace contprof {

struct MemoryLimit {
  memory::LimitKind kind{};
  std::int64_t size = 0;
  std::int64_t used = 0;  // without the cache of files, which the kernel drops when it must
  std::string folder{};   // of a cgroup

  std::int64_t left() const { return size - used; }
};

class MemoryLimits {
 public:
  explicit MemoryLimits(std::string proc = "/proc") : proc_(std::move(proc)) {}

  // Of the host's and the cgroups' limits, the one with the least left.
  MemoryLimit read_shared();
  // All the shared memory of the host, as that found it.
  std::int64_t host_shared() const { return host_shared_; }

  // The rest is of the cgroup that read_shared() found, or else of the host.
  // It has a line for "oom_kill".
  const std::string& oom_file() const { return oom_file_; }
  std::int64_t read_pressure_ms() const;
  // The largest other processes under the limit. This reads files for each process.
  memory::Neighbours read_neighbours(const MemoryLimit& limit) const;

 private:
  void follow_cgroup();

  std::string proc_;
  std::string membership_;
  std::vector<std::string> folders_;
  bool is_v1_ = false;
  std::int64_t host_shared_ = 0;
  std::string oom_file_ = proc_ + "/vmstat";
  std::string pressure_file_ = proc_ + "/pressure/memory";
};

}  // namespace contprof
