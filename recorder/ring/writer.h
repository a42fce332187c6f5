// A Writer is what sources write through. One thread at a time owns it. No method waits, allocates
// or throws, and only try_adopt() and the start of a step can make a system call.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string_view>

#include "recorder/pace/sizes.h"
#include "recorder/ring/lane_writer.h"
#include "recorder/ring/name_table.h"
#include "recorder/ring/open_table.h"
#include "recorder/ring/record.h"
#include "recorder/ring/ring.h"

namespace contprof {

// A HostLanguage tells stall rules what only the program's language can know. None of its functions
// may wait, or take an interpreter's lock.
struct HostLanguage {
  // On the program's thread, as it begins a step.
  void (*note_step)(std::uint32_t slot);
  // On another thread: whether that one is known to be still in the loop that took its last step.
  bool (*is_in_loop)(std::uint32_t slot);
  // On the program's thread, after an op: advances the spans of the task that ran it.
  // False if that task is unknown.
  bool (*credit_task)(Ring& ring);
};

inline std::atomic<const HostLanguage*> host_language{nullptr};
// Whether a rule needs spans to be told apart by task.
inline std::atomic<bool> tasks_matter{false};

// Called on the program's thread between the end of a step and the start of the next.
inline std::atomic<void (*)() noexcept> between_steps{nullptr};

// Called on the program's thread at each step, for a source that samples by steps.
inline std::atomic<void (*)()> step_listener{nullptr};

class alignas(64) Writer {
 public:
  Writer(Ring& ring, std::uint32_t slot);

  Ring& ring() const { return ring_; }
  std::uint32_t slot() const { return slot_; }
  std::uint32_t tid() const { return tid_; }

  Name intern(Category category, std::string_view text) const {
    return ring_.names(traits(category).vocabulary).intern(text);
  }

  // Writes an event that is complete. A tid of 0 means this thread. Returns a value for the
  // next Record::shared_in_chunk of the same thread.
  std::uint64_t add(Record record);

  // Begins a range, which dumps and triggers can see from now on. Nothing if too many are open.
  // Pass kOverlapping if it is not meant to nest with the thread's other ranges.
  [[gnu::always_inline]] OpenRef begin(Category category, const Name& name, std::uint64_t key = 0,
                                       std::string_view args = {}, Flags flags = 0,
                                       std::uint64_t number = 0) {
    const OpenRef ref = open_.claim(slot_, (flags & kOverlapping) != 0 ? kOpenPerSlot : depth_);
    if (!ref) [[unlikely]] {
      return ref;
    }
    while (depth_ > 0 && !open_.is_open(nested_[depth_ - 1])) --depth_;  // ended elsewhere
    if (depth_ == nested_.size()) flags |= kOverlapping;

    OpenEntry& entry = open_[ref.index];
    fill(entry, category, name.id, key, number, flags, depth_);
    if (name.id == 0 || !args.empty()) store_text(entry, name, args);
    if ((flags & kOverlapping) == 0) nested_[depth_++] = ref;
    entry.start.store(now(), kRelaxed);
    open_.publish(ref);
    return ref;
  }

  // Ends a range that any thread began. An entry has little room for text, so pass the
  // arguments again, and the name if it has no id. Left empty, the entry's own are used.
  [[gnu::always_inline]] void end(OpenRef ref, std::string_view name = {},
                                  std::string_view args = {}, Flags flags = 0) {
    OpenEntry& entry = open_[ref.index];
    const std::uint8_t depth = entry.depth.load(kRelaxed);
    if (depth + 1 == depth_ && nested_[depth] == ref) [[likely]] {
      depth_ = depth;
    } else {
      flags |= unwind_to(ref, depth);
    }
    // After the unwinding: a dump that missed its flags sees this range end after the dump.
    const Ticks start = entry.start.load(kRelaxed);
    const Ticks time = std::max(now(), start);
    const std::uint32_t name_id = entry.name_id.load(kRelaxed);
    const bool is_plain_op = entry.category.load(kRelaxed) == Category::kOp && name_id != 0 &&
                             flags == 0 && args.empty() && entry.args_bytes.load(kRelaxed) == 0 &&
                             entry.number.load(kRelaxed) == 0 && is_brief(time - start);
    if (!is_plain_op || !detail_.try_append_op(tid_, name_id, time, time - start)) {
      add_ended(entry, time, name, args, flags);
    }
    open_.free(ref);
  }

  // The short way for an op with a known name and no arguments, of which there can be a million a
  // second. Between two, the program has emptied the caches, so every byte of code counts. Either
  // does nothing and gives false where begin() or end() is needed.
  [[gnu::always_inline]] bool try_begin_op(std::uint32_t name_id, std::uint64_t key) {
    OpenRef ref;
    return try_begin_plain(Category::kOp, name_id, key, ref);
  }

  [[gnu::always_inline]] std::uint32_t pinned_op_id(const char* text) {
    return pins_.id_of(text, ring_.names(Vocabulary::kOps));
  }

  [[gnu::always_inline]] bool try_end_op(std::uint64_t key) {
    const Ticks time = now();
    const std::uint32_t depth = depth_ - 1U;
    if (depth >= kOpenPerSlot) [[unlikely]] {
      return false;
    }
    OpenEntry& entry = own_entries_[depth];
    const OpenRef ref{slot_ * kOpenPerSlot + depth, entry.state.load(kRelaxed)};
    const Ticks length = time - entry.start.load(kRelaxed);
    if (nested_[depth] != ref || entry.key.load(kRelaxed) != key || !is_brief(length) ||
        !detail_.try_append_op(tid_, entry.name_id.load(kRelaxed), time, length)) [[unlikely]] {
      return false;
    }
    depth_ = depth;
    OpenTable::free_own(entry, ref);
    return true;
  }

  // The same for a span with no arguments.
  [[gnu::always_inline]] OpenRef try_begin_span(std::string_view name) {
    constexpr Vocabulary kVocabulary = traits(Category::kSpan).vocabulary;
    const std::uint32_t id = labels_.id_of(name, ring_.names(kVocabulary));
    OpenRef ref;
    // Only begin() drops the ranges that have ended on other threads.
    if (id != 0 && (depth_ == 0 || innermost() != nullptr)) [[likely]] {
      try_begin_plain(Category::kSpan, id, 0, ref);
    }
    return ref;
  }

  [[gnu::always_inline]] bool try_end_span(OpenRef ref) {
    const Ticks time = now();
    const std::uint32_t depth = depth_ - 1U;
    if (depth >= kOpenPerSlot || nested_[depth] != ref || ref.index != slot_ * kOpenPerSlot + depth)
        [[unlikely]] {
      return false;
    }
    OpenEntry& entry = own_entries_[depth];
    const Ticks length = time - entry.start.load(kRelaxed);
    const std::uint32_t id = entry.name_id.load(kRelaxed);
    if (entry.category.load(kRelaxed) != Category::kSpan || id == 0 ||
        entry.args_bytes.load(kRelaxed) != 0 || entry.number.load(kRelaxed) != 0 ||
        !is_brief(length) || ring_.notices().history() != nullptr) [[unlikely]] {
      return false;
    }
    LaneWriter& into = ring_.governor().is_busy(id) ? detail_ : overview_;
    if (!into.try_append_span(tid_, id, time, length)) [[unlikely]] {
      return false;
    }
    depth_ = depth;
    OpenTable::free_own(entry, ref);
    return true;
  }

  // Replaces an open range's name and arguments. Not while another thread relabels or ends it.
  static void relabel(OpenEntry& entry, const Name& name, std::string_view args);

  // Ends this thread's step and begins its next. An optimizer's steps count only until the
  // program marks one itself, and not while a framework does.
  void step(bool from_optimizer);
  // These are for a training framework, which numbers the steps unless the program marks them.
  void begin_frameworks_step(std::uint64_t number);
  void begin_phase(std::string_view name);
  void end_phase();  // and go on with the steps
  void end_training(bool was_abandoned);
  void add_step_size(std::string_view name, double value) { step_sizes_.add(name, value); }
  std::optional<std::uint64_t> step_number() const {
    return step_ ? std::optional(next_step_ - 1) : std::nullopt;
  }

  // This thread's innermost open range, or null.
  const OpenEntry* innermost() const {
    return depth_ > 0 && open_.is_open(nested_[depth_ - 1]) ? &open_[nested_[depth_ - 1].index]
                                                            : nullptr;
  }

  // For a source whose threads take turns with a writer from Ring::take_writer(). What follows
  // is this thread's, yet stall rules do not take it for progress.
  void lend_to(std::uint32_t tid);

  // Only Ring calls these two.
  bool try_adopt();
  void disown();

 private:
  LaneWriter& lane(Lane which) { return which == Lane::kDetail ? detail_ : overview_; }
  [[gnu::always_inline]] void fill(OpenEntry& entry, Category category, std::uint32_t name_id,
                                   std::uint64_t key, std::uint64_t number, Flags flags,
                                   std::uint8_t depth) const {
    entry.tid.store(tid_, kRelaxed);
    entry.key.store(key, kRelaxed);
    entry.number.store(number, kRelaxed);
    entry.name_id.store(name_id, kRelaxed);
    entry.category.store(category, kRelaxed);
    entry.flags.store(flags, kRelaxed);
    entry.depth.store(depth, kRelaxed);
    entry.name_bytes.store(0, kRelaxed);
    entry.args_bytes.store(0, kRelaxed);
  }
  [[gnu::always_inline]] bool try_begin_plain(Category category, std::uint32_t name_id,
                                              std::uint64_t key, OpenRef& ref) {
    const std::uint8_t depth = depth_;
    if (depth >= kOpenPerSlot) [[unlikely]] {
      return false;
    }
    OpenEntry& entry = own_entries_[depth];
    const std::uint32_t state = OpenTable::try_claim_own(entry);
    if (state == OpenEntry::kFree) [[unlikely]] {
      return false;
    }
    fill(entry, category, name_id, key, 0, 0, depth);
    nested_[depth] = ref = {slot_ * kOpenPerSlot + depth, state};
    depth_ = depth + 1;
    entry.start.store(now(), kRelaxed);
    entry.state.store(state, std::memory_order_release);
    return true;
  }
  // Whether an op of this length concerns neither the overview nor a rule.
  bool is_brief(Ticks length) const {
    return static_cast<std::uint64_t>(length) < Governor::kBaseThreshold &&
           length < ring_.notices().op_threshold();
  }
  static void store_text(OpenEntry& entry, const Name& name, std::string_view args);
  Flags unwind_to(OpenRef ref, std::uint8_t depth);
  void add_ended(const OpenEntry& entry, Ticks time, std::string_view name, std::string_view args,
                 Flags flags);
  void tell_rules(const Record& record);
  void credit_op();
  // These three are in steps.cpp, like the public ones above.
  void end_step();
  void begin_step();
  void leave_step();

  // What an op needs comes first.
  Ring& ring_;
  OpenEntry* own_entries_;
  std::uint32_t slot_;
  std::uint32_t tid_ = 0;
  std::uint8_t depth_ = 0;
  LaneWriter detail_;
  RecentPins pins_;
  // This thread's open ranges that still nest. One that outlives a range below it leaves the
  // stack and is flagged kOverlapping, so exporters never have to search for overlaps.
  std::array<OpenRef, 128> nested_;

  OpenTable open_;
  LaneWriter overview_;
  RecentLabels labels_;
  OpenRef step_;                   // or the phase that stands in its place
  bool step_is_inferred_ = false;  // from an optimizer or a framework
  bool is_in_phase_ = false;
  bool has_more_ops_ = false;
  // An exception can end a framework's loop unseen, so it overrules only so many optimizer steps.
  int steps_overruled_ = 0;
  std::uint64_t next_step_ = 0;
  std::uint64_t events_before_step_ = 0;
  std::uint64_t events_in_last_step_ = 0;
  pace::StepSizes step_sizes_;
  std::atomic<bool> adopted_{false};
};

// This lets any source attach the calling thread's Python stack to a rare event.
// It is set while Python stacks are being sampled. It adds the record, with a stack if it can.
inline std::atomic<void (*)(Writer&, Record)> own_stack_provider{nullptr};

inline void add_with_own_stack(Writer& writer, const Record& record) {
  if (const auto provider = own_stack_provider.load()) return provider(writer, record);
  writer.add(record);
}

}  // namespace contprof
