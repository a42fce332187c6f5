// A MemoryReport is all that a ring knows of its process's memory. A dump has it as an attachment
// in JSON, which docs/format.md describes.
#pragma once

#include <map>
#include <string>

#include "recorder/memory/readings.h"
#include "recorder/ring/layout.h"

namespace contprof {

// A helper that was killed has no dump, so its parent's has its report too, under this and ".PID".
inline constexpr std::string_view kMemoryAttachment = "memory";
// This is torch's snapshot of its CUDA allocator.
inline constexpr std::string_view kGpuMemoryAttachment = "cuda_memory";

struct MemoryReport {
  std::uint32_t pid = 0;
  std::string program;
  bool is_helper = false;
  memory::LimitKind limit_kind{};
  std::int64_t dev_shm_size = 0;
  std::vector<memory::Neighbour> neighbours;
  bool counts_kills_of_host = false;  // and not those of its cgroup
  // These two are of a process that has died: the OOM killer's count, and when that was read.
  std::int64_t later_oom_kills = 0;
  std::int64_t later_ns = 0;
  memory::History history;
  memory::HeapProfile heap;
};

// Its history is empty if memory was not recorded.
MemoryReport read_memory_report(const RingView& view, bool is_alive);
std::string to_json(const MemoryReport& report);
void attach_memory_report(const RingView& view, bool is_alive,
                          std::map<std::string, std::string>& attachments);

// How much of the limit was used in the last second, in bytes and as a share.
std::int64_t used_lately(const MemoryReport& report);
double share_used(const MemoryReport& report);
// The same, if the OOM killer minds that limit.
bool was_near_oom(const MemoryReport& report);
// Whether the count that was read after its death shows that.
bool was_oom_killed(const MemoryReport& report);

// "15.9 GiB of the 16 GiB that its cgroup allows".
std::string share_of_limit(std::int64_t used, std::int64_t limit, memory::LimitKind kind);

}  // namespace contprof
