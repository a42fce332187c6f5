// A MemoryMeter reads the process's memory, and keeps the history in the ring. Most readings take
// one small file, and carry the rest forward from the last full one.
#pragma once

#include <sys/resource.h>

#include "base/own_files.h"
#include "recorder/ring/memory_area.h"
#include "recorder/ring/ring.h"
#include "recorder/sources/system/memory_limits.h"

namespace contprof {

class MemoryMeter {
 public:
  struct Reading {
    memory::Row row;
    std::int64_t resident;
  };

  explicit MemoryMeter(Ring& ring);

  // Whether the sizes differ much from the last reading's. It costs far less than one.
  bool has_moved();
  std::optional<Reading> read(Ticks time, const rusage& usage, std::int64_t gpu_bytes,
                              bool in_full);

 private:
  struct Sizes {
    std::int64_t mapped = 0;
    std::int64_t data = 0;
    std::int64_t anonymous = 0;
    std::int64_t backed = 0;  // by files, or shared
  };

  std::optional<Sizes> read_sizes();
  void read_in_full(Ticks time, const Sizes& sizes);
  void read_inherited(Ticks time, std::int64_t anonymous);
  void read_neighbours(Ticks time, bool at_once);

  MemoryArea area_;
  std::int64_t ring_bytes_;  // that count as shared memory
  std::string ring_path_;
  bool is_helper_;
  KeptFile sizes_file_{"/proc/self/statm"};
  MemoryLimits limits_;
  MemoryState state_{};
  std::int64_t peak_ = 0;
  Sizes latest_;

  // These are of the last full reading.
  Ticks full_due_ = 0;
  bool is_settled_ = false;  // far from the limit, and not moving towards it
  Sizes sizes_;
  memory::Row row_{};
  MemoryLimit shared_limit_;
  std::int64_t swapped_ = 0;
  std::int64_t stack_ = 0;
  std::int64_t own_shared_ = 0;
  std::int64_t dev_shm_free_ = 0;  // when its rings were last added up
  std::int64_t dev_shm_rings_ = 0;
  std::int64_t least_host_shared_ = INT64_MAX;

  // These are of the pages that a forked process still shares.
  Ticks inherited_due_;
  Ticks inherited_period_ = 0;
  long faults_at_walk_ = 0;
  std::int64_t inherited_ = 0;
  std::int64_t most_inherited_ = 0;

  Ticks neighbours_due_ = 0;
};

}  // namespace contprof
