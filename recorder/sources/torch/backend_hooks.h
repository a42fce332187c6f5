// These hooks follow the calls of a process group at its backends, which every caller goes through:
// Python, DDP's reducer, functional collectives and compiled graphs. No other op pays for it.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace contprof::torch {

// Calls are counted even while they are not recorded, so that ranks keep agreeing.
struct HookedGroup {
  std::string name;
  std::uint64_t counted_from = 0;

  std::mutex mutex;                  // guards the rest, and is never held while torch is called
  std::vector<std::uint32_t> ranks;  // in the job, by rank in the group
  // By kind and peer. Collectives have neither.
  std::map<std::pair<std::string_view, std::int64_t>, std::uint64_t> counts;
};

inline std::atomic<bool> record_hooked_calls{false};

enum class BackendKind : std::uint8_t { kGloo, kNccl };

// `backend` is a live c10d::Backend, and c10d_abi is loaded. The hooks stay until it is destroyed.
bool is_backend_hooked(const void* backend);
bool can_hook_backend(const void* backend);
void hook_backend(void* backend, BackendKind kind, std::shared_ptr<HookedGroup> group);
// By torch's own count.
std::uint64_t calls_made_by(void* backend);

}  // namespace contprof::torch
