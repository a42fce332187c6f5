// A GroupTable is the ring's area for process groups. It has their members, and the last
// collectives of each. These never age out, since ranks can only be compared where all of them
// still have the same calls.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "recorder/ring/control_block.h"

namespace contprof {

inline constexpr std::size_t kCollectivesKept = 256;
inline constexpr std::size_t kMaxGroupName = 96;

enum class Outcome : std::uint8_t { kCompleted, kFailed, kUnknown };

// Text is padded with zeros.
struct KeptCollective {
  Ticks start;
  Ticks end;
  std::uint64_t sequence;
  std::uint64_t bytes;
  std::uint32_t tid;
  std::int32_t peer;
  std::array<char, 20> kind;
  std::array<char, 16> dtype;
  std::array<char, 9> backend;
  Outcome outcome;
  std::uint16_t generation;  // of its group's slot
};

// One use of one slot, and a cell in it. It fits an OpenEntry's key.
struct GroupRef {
  std::uint16_t slot_from_1 = 0;
  std::uint16_t generation = 0;
  std::uint32_t ticket = 0;  // 0 until it has a cell

  explicit operator bool() const { return slot_from_1 != 0; }
};

struct GroupCopy {
  std::string name;
  std::uint64_t counted_from = 0;
  std::vector<std::uint32_t> ranks;  // empty if unknown
  std::vector<KeptCollective> collectives;
};

// Any thread may call any method. None waits, and only set_ranks() and read() allocate.
class GroupTable {
 public:
  // Of the whole process, to tell when its start-up is over.
  struct Totals {
    std::atomic<std::uint64_t> groups;
    std::atomic<std::uint64_t> completed;
    std::atomic<std::uint64_t> reductions;
  };

  explicit GroupTable(const RingView& view);

  // Nothing if every slot has a live group. A destroyed one of this name is forgotten, since its
  // numbers would be mistaken for the new one's.
  GroupRef find_or_add(std::string_view name, std::uint64_t counted_from);
  // False if they do not fit.
  bool set_ranks(GroupRef group, std::span<const std::uint32_t> ranks);
  // It stays readable until its slot is needed.
  void retire(std::string_view name);
  // Replaces the cell that `group` names, if that is still there. Returns the cell's name.
  GroupRef keep(GroupRef group, KeptCollective collective);
  Totals& totals() const { return totals_; }

  // It is safe on any bytes.
  std::vector<GroupCopy> read() const;

 private:
  struct Label {
    FixedText<kMaxGroupName> name;
    std::uint64_t counted_from;
  };
  struct Members {
    std::uint64_t generation;
    FixedText<4096> runs;
  };
  // free or retired --any writer, by CAS--> filling --that writer--> live --anyone--> retired
  struct alignas(64) GroupSlot {
    std::atomic<std::uint64_t> state;  // generation << 2 | phase
    std::atomic<std::uint64_t> name_hash;
    std::atomic<std::uint32_t> tickets;
    std::atomic<Ticks> retired_at;
    Published<Label> label;
    Published<Members> members;
    std::array<Published<KeptCollective>, kCollectivesKept> cells;
  };

  GroupSlot* slot_of(GroupRef group) const;

  Totals& totals_;
  std::span<GroupSlot> slots_;
};

}  // namespace contprof
