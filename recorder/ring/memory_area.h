// The memory area is the part of a ring that is about the process's memory. It is apart from the
// lanes since a leak outlasts the window.
//
//   MemoryArea::Fixed | heap profile | heap profile
//
// The history has tiers, each with periods eight times as long as the one before. A row's place
// follows from its time. The two heap profiles are written in turn, so a kill leaves a whole one.
// The meter's thread writes the history and the state, the heap's thread the profiles, and the
// peer watch the sizes of other processes.
#pragma once

#include "recorder/memory/readings.h"
#include "recorder/ring/layout.h"

namespace contprof {

// A MemoryState is what has no history.
struct MemoryState {
  memory::LimitKind limit_kind;
  std::int64_t dev_shm_size;
  memory::Neighbours neighbours;  // only near the limit
  // Where Row::oom_kills comes from, for whoever finds this ring after its death.
  std::array<char, 512> oom_file;
  std::uint64_t oom_folder_inode;

  bool operator==(const MemoryState&) const = default;
};

class MemoryArea {
 public:
  static constexpr std::size_t kTiers = 7;
  static constexpr std::int64_t kRowsPerTier = 40;

  struct Fixed {
    alignas(64) std::atomic<std::int64_t> steps;  // any writer adds to it
    alignas(64) std::atomic<std::int64_t> workers_bytes;
    std::atomic<std::int64_t> forks_bytes;
    std::atomic<std::int64_t> forks_copied;
    Published<MemoryState> state;
    Published<memory::Row> latest;
    std::array<std::array<Published<memory::Row>, kRowsPerTier>, kTiers> tiers;
    // A profile's number counts up, and is 0 while it is written.
    std::array<std::atomic<std::uint64_t>, 2> profile_numbers;
    std::array<std::atomic<std::uint64_t>, 2> profile_bytes;
  };

  explicit MemoryArea(const RingView& view) : area_(view.memory()) {}

  Fixed& fixed() const { return *reinterpret_cast<Fixed*>(area_.data()); }
  // These three are safe on any bytes.
  MemoryState state() const;
  memory::History history() const;
  memory::HeapProfile heap() const;

  void add(const memory::Row& reading) const;
  // The sites that do not fit are counted in `left_out_bytes`.
  void publish(const memory::HeapProfile& profile) const;

 private:
  std::span<char> profile(std::size_t index) const;

  std::span<std::byte> area_;
};

}  // namespace contprof
