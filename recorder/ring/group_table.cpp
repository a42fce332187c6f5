#include "recorder/ring/group_table.h"

#include <functional>

namespace contprof {
namespace {

enum GroupPhase : std::uint8_t { kSlotFree, kSlotFilling, kSlotLive, kSlotRetired };

constexpr std::size_t kTotalsBytes = 64;
constexpr std::size_t kMostRanks = std::size_t{1} << 20;

std::uint64_t phase_of(std::uint64_t state) { return state & 3; }
std::uint16_t generation_of(std::uint64_t state) { return static_cast<std::uint16_t>(state >> 2); }
std::uint64_t hash_of_group(std::string_view name) { return std::hash<std::string_view>{}(name); }

void append_number(std::string& bytes, std::uint64_t value) {
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  bytes += static_cast<char>(value);
}

std::uint64_t take_number(std::string_view& bytes) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<std::uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= std::uint64_t{byte & 127U} << shift;
    if (byte < 128) break;
  }
  return value;
}

// Each run is a step from the rank before: its size, whether it goes down, and whether a count
// follows. So a group with a regular stride takes a few bytes, however large it is.
std::string encode_ranks(std::span<const std::uint32_t> ranks) {
  const auto step_to = [&](std::size_t i) {
    return std::int64_t{ranks[i]} - (i == 0 ? 0 : ranks[i - 1]);
  };
  std::string bytes;
  for (std::size_t i = 0, count = 0; i < ranks.size(); i += count) {
    const std::int64_t step = step_to(i);
    for (count = 1; i + count < ranks.size() && step_to(i + count) == step;) ++count;
    append_number(bytes, std::abs(step) << 2 | (step < 0 ? 2 : 0) | (count > 1 ? 1 : 0));
    if (count > 1) append_number(bytes, count);
  }
  return bytes;
}

std::vector<std::uint32_t> decode_ranks(std::string_view bytes) {
  std::vector<std::uint32_t> ranks;
  for (std::uint32_t rank = 0; !bytes.empty();) {
    const std::uint64_t run = take_number(bytes);
    const auto size = static_cast<std::uint32_t>(run >> 2);
    std::uint64_t count = (run & 1) != 0 ? take_number(bytes) : 1;
    if (count > kMostRanks - ranks.size()) return {};
    for (; count > 0; --count) ranks.push_back(rank += (run & 2) != 0 ? -size : size);
  }
  return ranks;
}

}  // namespace

GroupTable::GroupTable(const RingView& view)
    : totals_(*reinterpret_cast<Totals*>(view.groups().data())),
      slots_(reinterpret_cast<GroupSlot*>(view.groups().data() + kTotalsBytes),
             (view.groups().size() - kTotalsBytes) / sizeof(GroupSlot)) {}

// Two threads that add one name at once may each take a slot. Readers join them by name.
GroupRef GroupTable::find_or_add(std::string_view name, std::uint64_t counted_from) {
  const std::uint64_t hash = hash_of_group(name);
  const auto ref_to = [this](const GroupSlot& slot, std::uint64_t state) {
    return GroupRef{static_cast<std::uint16_t>(&slot - slots_.data() + 1), generation_of(state)};
  };
  for (std::size_t tries = 0; tries < slots_.size(); ++tries) {
    GroupSlot* best = nullptr;
    std::uint64_t best_state = 0;
    Ticks best_age = kNever;
    for (GroupSlot& slot : slots_) {
      const std::uint64_t state = slot.state.load(std::memory_order_acquire);
      const std::uint64_t phase = phase_of(state);
      const bool is_namesake = slot.name_hash.load(kRelaxed) == hash;
      if (phase == kSlotLive && is_namesake) return ref_to(slot, state);
      if (phase == kSlotLive || phase == kSlotFilling) continue;
      const Ticks age = is_namesake ? -1 : slot.retired_at.load(kRelaxed);
      if (age < best_age) std::tie(best, best_state, best_age) = std::tuple(&slot, state, age);
      if (phase == kSlotFree) break;  // slots are taken in order
    }
    if (best == nullptr) break;
    const std::uint64_t next = (best_state | 3) + 1;
    if (!best->state.compare_exchange_strong(best_state, next | kSlotFilling)) continue;
    best->name_hash.store(hash, kRelaxed);
    best->label.try_store({FixedText<kMaxGroupName>::of(name), counted_from});
    best->state.store(next | kSlotLive, std::memory_order_release);
    totals_.groups.fetch_add(1, kRelaxed);
    return ref_to(*best, next);
  }
  return {};
}

GroupTable::GroupSlot* GroupTable::slot_of(GroupRef group) const {
  if (!group || group.slot_from_1 > slots_.size()) return nullptr;
  GroupSlot& slot = slots_[group.slot_from_1 - 1];
  return generation_of(slot.state.load()) == group.generation ? &slot : nullptr;
}

bool GroupTable::set_ranks(GroupRef group, std::span<const std::uint32_t> ranks) {
  GroupSlot* slot = slot_of(group);
  const std::string runs = encode_ranks(ranks);
  Members members{group.generation, {runs.size(), {}}};
  if (slot == nullptr || runs.size() > members.runs.bytes.size() || ranks.size() > kMostRanks) {
    return false;
  }
  runs.copy(members.runs.bytes.data(), runs.size());
  return slot->members.try_store(members);
}

void GroupTable::retire(std::string_view name) {
  for (GroupSlot& slot : slots_) {
    std::uint64_t state = slot.state.load(std::memory_order_acquire);
    if (phase_of(state) != kSlotLive || slot.name_hash.load() != hash_of_group(name)) continue;
    slot.retired_at.store(now(), kRelaxed);
    slot.state.compare_exchange_strong(state, state | kSlotRetired);
  }
}

// If the slot goes to another group just now, the cell has the old generation and is not read.
GroupRef GroupTable::keep(GroupRef group, KeptCollective collective) {
  GroupSlot* slot = slot_of(group);
  if (slot == nullptr) return {};
  if (group.ticket == 0 || slot->tickets.load(kRelaxed) - group.ticket >= kCollectivesKept) {
    group.ticket = slot->tickets.fetch_add(1, kRelaxed) + 1;
  }
  collective.generation = group.generation;
  return slot->cells[group.ticket % kCollectivesKept].try_store(collective) ? group : GroupRef{};
}

std::vector<GroupCopy> GroupTable::read() const {
  std::vector<GroupCopy> groups;
  for (const GroupSlot& slot : slots_) {
    const std::uint64_t state = slot.state.load(std::memory_order_acquire);
    const std::optional<Label> label = slot.label.try_load();
    if (phase_of(state) < kSlotLive || !label) continue;
    const std::uint16_t generation = generation_of(state);
    GroupCopy group{label->name.str(), label->counted_from, {}, {}};
    const std::optional<Members> members = slot.members.try_load();
    if (members && members->generation == generation) {
      group.ranks = decode_ranks(members->runs.str());
    }
    for (const Published<KeptCollective>& cell : slot.cells) {
      const std::optional<KeptCollective> kept = cell.try_load();
      if (kept && kept->generation == generation) group.collectives.push_back(*kept);
    }
    if (generation_of(slot.state.load()) == generation) groups.push_back(std::move(group));
  }
  return groups;
}

}  // namespace contprof
