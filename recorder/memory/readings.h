// These are what is known of a process's memory: its history, its limit, and its sampled heap. The
// ring holds them, and a dump has them as an attachment.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "recorder/marks.h"

namespace contprof::memory {

inline constexpr std::int64_t kMiB = 1 << 20;
// Times here are nanoseconds: of the ring's clock in a ring, and since the epoch in a dump.
inline constexpr std::int64_t kSecond = 1'000'000'000;

// A Row sums up the readings of one period. Sizes are in bytes. What has no low and high is of the
// last reading.
struct Row {
  std::int64_t begin_ns;
  std::int64_t end_ns;
  // "Own" memory is anonymous, swapped or shared, so the kernel cannot drop it. It leaves out the
  // ring, what a forked process still shares with its parent, and shared memory that was there
  // before the process.
  std::int64_t own_low;
  std::int64_t own_high;
  // What counts against the limit, whoever uses it.
  std::int64_t used_low;
  std::int64_t used_high;
  std::int64_t limit;
  std::int64_t mapped;  // private and writable, whether or not it has been touched
  std::int64_t anonymous;
  std::int64_t file;
  std::int64_t shared;
  std::int64_t copied;   // inherited at a fork, and no longer shared
  std::int64_t workers;  // the own memory of its helper processes
  // The private memory of forks that do not record, and how much of that they have copied.
  std::int64_t forks;
  std::int64_t forks_copied;
  std::int64_t dev_shm;
  std::int64_t gpu;   // in torch's tensors
  std::int64_t code;  // of libraries, so it changes while they are imported
  // These three count up.
  std::int64_t steps;
  std::int64_t oom_kills;
  std::int64_t pressure_ms;  // in which some task waited for memory
};

struct Column {
  std::string_view name;
  std::int64_t Row::*field;
};
inline constexpr std::array kColumns{
    Column{"begin_ns", &Row::begin_ns},
    Column{"end_ns", &Row::end_ns},
    Column{"own_low", &Row::own_low},
    Column{"own_high", &Row::own_high},
    Column{"used_low", &Row::used_low},
    Column{"used_high", &Row::used_high},
    Column{"limit", &Row::limit},
    Column{"mapped", &Row::mapped},
    Column{"anonymous", &Row::anonymous},
    Column{"file", &Row::file},
    Column{"shared", &Row::shared},
    Column{"copied", &Row::copied},
    Column{"workers", &Row::workers},
    Column{"forks", &Row::forks},
    Column{"forks_copied", &Row::forks_copied},
    Column{"dev_shm", &Row::dev_shm},
    Column{"gpu", &Row::gpu},
    Column{"code", &Row::code},
    Column{"steps", &Row::steps},
    Column{"oom_kills", &Row::oom_kills},
    Column{"pressure_ms", &Row::pressure_ms},
};
static_assert(sizeof(Row) == kColumns.size() * sizeof(std::int64_t));

// A History is oldest first. Its rows get shorter towards the present.
using History = std::vector<Row>;

enum class LimitKind : std::uint64_t { kHost, kCgroup, kAddressSpace, kData };
inline constexpr std::array<std::string_view, 4> kLimitKindNames{"host", "cgroup", "RLIMIT_AS",
                                                                 "RLIMIT_DATA"};

// From this share of a limit on, others under it matter.
inline constexpr double kNearLimit = 0.7;

// Such a limit is on one process, and counts memory that has never been touched.
constexpr bool is_rlimit(LimitKind kind) { return kind >= LimitKind::kAddressSpace; }

// A Neighbour is another process under the same limit.
struct Neighbour {
  std::int64_t bytes;  // anonymous and resident
  std::uint32_t pid;   // 0 for none
  std::uint32_t is_descendant;
  std::array<char, 16> name;

  bool operator==(const Neighbour&) const = default;
};
using Neighbours = std::array<Neighbour, 4>;  // the largest first

// A HeapSite is all the sampled blocks that one stack has allocated and that are still live.
struct HeapSite {
  std::vector<OwnedFrame> stack;  // outermost first, and empty if it is unknown
  std::string library;            // that called the allocator, or "python"
  std::int64_t bytes = 0;
  std::vector<std::int64_t> lows;  // the least that it held in each whole period
};

struct HeapProfile {
  std::int64_t begin_ns = 0;  // 0 if nothing has been sampled
  std::int64_t end_ns = 0;
  std::int64_t period_ns = 0;
  std::int64_t interval = 0;        // the mean number of bytes between samples
  std::int64_t lost_samples = 0;    // for want of room
  std::int64_t left_out_bytes = 0;  // in sites for which there was no room
  std::int64_t arenas_grown = 0;    // how much the allocators have added for small blocks
  std::string lacks;                // the allocations that it cannot see, if any
  std::vector<HeapSite> sites;      // the largest first
};

inline constexpr std::array<std::pair<std::string_view, std::int64_t HeapProfile::*>, 7>
    kHeapNumbers{{{"begin_ns", &HeapProfile::begin_ns},
                  {"end_ns", &HeapProfile::end_ns},
                  {"period_ns", &HeapProfile::period_ns},
                  {"interval", &HeapProfile::interval},
                  {"lost_samples", &HeapProfile::lost_samples},
                  {"left_out_bytes", &HeapProfile::left_out_bytes},
                  {"arenas_grown", &HeapProfile::arenas_grown}}};

}  // namespace contprof::memory
