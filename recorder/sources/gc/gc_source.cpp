#include "recorder/sources/gc/gc_source.h"

#include <algorithm>
#include <array>

#include "recorder/args.h"
#include "recorder/ring/current.h"
#include "recorder/ring/thread_names.h"

namespace contprof {
namespace {

constexpr std::array<std::string_view, 3> kGcNames{"gc generation 0", "gc generation 1",
                                                   "gc generation 2"};

// The innermost range of the collecting thread. A finalizer can end it, or begin another.
struct GcSurroundings {
  const OpenEntry* entry = nullptr;
  std::uint32_t state = 0;

  bool operator==(const GcSurroundings&) const = default;

  static GcSurroundings of_this_thread() {
    const Writer* own = detail::attachment.writer;
    const OpenEntry* entry = own != nullptr ? own->innermost() : nullptr;
    return {entry, entry != nullptr ? entry->state.load(kRelaxed) : 0};
  }
};

// All collections share one writer. With the thread's own, a loop that hangs while it allocates
// would seem to make progress, and every thread that ever collects would use up a slot.
struct GcState {
  std::uint64_t epoch = 0;  // of the ring that the rest belongs to
  Writer* writer = nullptr;
  OpenRef open;
  std::int64_t generation = 0;
  GcSurroundings surroundings;
};
GcState gc_state;

}  // namespace

GcSource& GcSource::instance() {
  static auto* const source = new GcSource;
  return *source;
}

std::string GcSource::status() const {
  if (!wanted_.load()) return "off: gc=off";
  if (!is_started()) return "off: stopped";
  switch (callback_.load()) {
    case Callback::kInstalled:
      return "on";
    case Callback::kRemoved:
      return "off: the program keeps emptying gc.callbacks; call start() again afterwards";
    default:
      return "off: not started from Python with gc=on";
  }
}

void GcSource::begin_collection(std::int64_t generation) const {
  Ring* ring = is_started() ? current_ring() : nullptr;
  if (ring == nullptr) return;
  GcState& state = gc_state;
  if (state.epoch != attached_epoch()) state = {};
  state.epoch = attached_epoch();
  if (state.writer == nullptr) state.writer = ring->take_writer();
  if (state.writer == nullptr) return ring->count(Loss::kNoThreadSlot);
  // The callback was away when that one ended.
  if (state.open) ring->open().free(state.open);

  state.generation = generation;
  state.surroundings = GcSurroundings::of_this_thread();
  const Writer* own = detail::attachment.writer;  // which spares a system call
  state.writer->lend_to(own != nullptr ? own->tid() : this_thread_id());
  const std::string_view name = kGcNames[std::clamp<std::int64_t>(generation, 0, 2)];
  ArgsBuilder args;
  state.open = state.writer->begin(Category::kGc, state.writer->intern(Category::kGc, name), 0,
                                   args.add("generation", generation).bytes());
}

void GcSource::end_collection(std::int64_t collected) {
  GcState& state = gc_state;
  const OpenRef ref = std::exchange(state.open, {});
  Ring* ring = ref ? current_ring() : nullptr;
  if (ring == nullptr || attached_epoch() != state.epoch) return;

  ArgsBuilder args;
  args.add("generation", state.generation).add("collected", collected);
  const OpenEntry& entry = ring->open()[ref.index];
  const Ticks start = entry.start.load(kRelaxed);
  const bool nests = GcSurroundings::of_this_thread() == state.surroundings;
  state.writer->add({.category = Category::kGc,
                     .flags = nests ? Flags{0} : kOverlapping,
                     .start = start,
                     .end = std::max(now(), start),
                     .name = {entry.name_id.load(kRelaxed),
                              kGcNames[std::clamp<std::int64_t>(state.generation, 0, 2)]},
                     // Most collections find nothing, and then take a third of the room.
                     .args = collected == 0 ? state.writer->intern(Category::kGc, args.bytes())
                                            : Name{0, args.bytes()}});
  ring->open().free(ref);
}

}  // namespace contprof
