// These pick allocations at random, in proportion to their size, and keep those that are still
// live.
//
// note_allocation() and note_free() run inside the program's allocator, on any thread. They take no
// lock, allocate nothing, keep errno, and use no floating point, whose flags NumPy reads. All else
// is for the heap's thread.
//
// A sample's slot goes through these states, which its address shows:
//
//   free --the allocating thread, by CAS--> busy --> live --whoever frees or drops it, by CAS-->
//   busy
//   --> free
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/clock.h"
#include "recorder/ring/current.h"
#include "recorder/sources/python/interpreter_reader.h"

namespace contprof::heap {

inline constexpr std::size_t kBuckets = 512;
inline constexpr std::size_t kSlotsPerBucket = 8;
inline constexpr std::size_t kSlots = kBuckets * kSlotsPerBucket;
inline constexpr std::size_t kMostFrames = 64;

namespace detail {

// A byte for each slot: 0, or a part of its address's hash. It is small enough to stay in the
// cache.
inline constinit std::array<std::atomic<std::uint64_t>, kBuckets> tags{};

// Threads that hash to the same one share it, and a race between them only shifts a sample.
struct alignas(64) Countdown {
  std::atomic<std::int64_t> bytes_left;
  std::atomic<std::int64_t> interval;  // from which that was drawn
  std::atomic<std::uint64_t> draws;
};
inline constinit std::array<Countdown, 64> countdowns{};

inline std::uint64_t hash_of(const void* block) {
  return reinterpret_cast<std::uintptr_t>(block) * 0x9e3779b97f4a7c15U;
}
inline std::size_t bucket_of(std::uint64_t hash) { return hash >> 55; }
inline std::uint64_t tag_of(std::uint64_t hash) { return (hash >> 47 & 0xff) | 1; }

void forget(const void* block) noexcept;
void sample(const void* block, std::size_t bytes, const void* caller,
            Countdown& countdown) noexcept;

}  // namespace detail

// Call it before the block is freed, since another thread may then get its address.
[[gnu::always_inline]] inline void note_free(const void* block) {
  constexpr std::uint64_t kOnes = 0x0101010101010101;
  const std::uint64_t hash = detail::hash_of(block);
  const std::uint64_t others =
      detail::tags[detail::bucket_of(hash)].load(kRelaxed) ^ detail::tag_of(hash) * kOnes;
  if (((others - kOnes) & ~others & kOnes << 7) != 0) [[unlikely]] {
    detail::forget(block);
  }
}

// A block that is noted twice, by an allocator and by one around it, counts once.
[[gnu::always_inline]] inline void note_allocation(const void* block, std::size_t bytes,
                                                   const void* caller) {
  if (block == nullptr) return;
  note_free(block);  // in case it was freed behind our back
  const auto page = static_cast<std::uint32_t>(contprof::detail::thread_pointer() >> 12);
  detail::Countdown& countdown = detail::countdowns[page * 0x9e3779b9U >> 26];
  const std::int64_t left = countdown.bytes_left.load(kRelaxed) - static_cast<std::int64_t>(bytes);
  countdown.bytes_left.store(left, kRelaxed);
  if (left < 0) [[unlikely]] {
    detail::sample(block, bytes, caller, countdown);
  }
}

// How much the interpreter's arenas for small objects have grown while they were hooked.
inline constinit std::atomic<std::int64_t> object_arena_bytes{0};

struct Sample {
  double bytes = 0;  // that it stands for
  Address caller = 0;
  std::vector<RawFrame> frames;  // innermost first
};

struct SampleCounts {
  std::int64_t lost = 0;
  Ticks time = 0;  // that the program's threads have spent on samples
};

// With no reader, samples have no stacks. False if there is no memory for the slots.
bool begin_sampling(const InterpreterReader* reader, std::int64_t interval);
// The mean number of bytes between samples.
void set_interval(std::int64_t interval);
// Drops all samples.
void end_sampling();
void forget_samples_after_fork();

// 0 if the slot is not live. Otherwise it differs for each sample that the slot has had.
std::uint64_t serial_in(std::size_t slot);
// Nothing if that sample has gone meanwhile.
std::optional<Sample> read_sample(std::size_t slot, std::uint64_t serial);
void drop_sample(std::size_t slot);
SampleCounts take_counts();

}  // namespace contprof::heap
