#include "recorder/sources/native_stacks/polled_paths.h"

#include <algorithm>

#include "base/clock.h"
#include "recorder/ring/control_block.h"

namespace contprof::native_stacks {
namespace {

struct PathUses {
  std::uint64_t hash;
  std::uint64_t count;
  Ticks first;
  Ticks last;
};

struct LastPath {
  std::uint64_t tid;
  PathUses uses;
  FixedText<240> path;
};

// Threads whose ids collide share one, which at worst hides a path.
struct PathSlot {
  std::array<PathUses, 8> recent;  // a loop may poll several
  Published<LastPath> last;
};

constinit std::array<PathSlot, 32> path_slots{};

}  // namespace

void note_path(std::uint32_t tid, std::string_view path) {
  PathSlot& slot = path_slots[tid % path_slots.size()];
  const std::uint64_t hash = std::hash<std::string_view>()(path) + tid;
  const Ticks time = now();
  auto* uses = std::ranges::find(slot.recent, hash, &PathUses::hash);
  if (uses == slot.recent.end()) {
    uses = std::ranges::min_element(slot.recent, {}, &PathUses::last);
    *uses = {hash, 0, time, time};
  }
  ++uses->count;
  uses->last = time;
  slot.last.try_store({tid, *uses, decltype(LastPath::path)::of(path)});
}

std::string polled_path(std::uint32_t tid) {
  const std::optional<LastPath> last = path_slots[tid % path_slots.size()].last.try_load();
  if (!last || last->tid != tid || last->uses.count < 2) return {};
  const Ticks length = last->uses.last - last->uses.first;
  const Ticks period = length / static_cast<Ticks>(last->uses.count - 1);
  const bool goes_on = now() - last->uses.last <= 2 * period + ticks_from_ms(100);
  return length >= ticks_from_ms(50) && goes_on ? last->path.str() : "";
}

}  // namespace contprof::native_stacks
