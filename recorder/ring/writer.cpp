#include "recorder/ring/writer.h"

#include <algorithm>

#include "base/text.h"
#include "recorder/denormals.h"
#include "recorder/pace/phases.h"
#include "recorder/ring/duration_history.h"
#include "recorder/ring/thread_names.h"
#include "recorder/ring/timing_queue.h"

namespace contprof {

Writer::Writer(Ring& ring, std::uint32_t slot)
    : ring_(ring),
      own_entries_(&ring.open()[slot * kOpenPerSlot]),
      slot_(slot),
      detail_(ring, Lane::kDetail, slot),
      open_(ring.open()),
      overview_(ring, Lane::kOverview, slot) {}

bool Writer::try_adopt() {
  if (adopted_.load(kRelaxed) || adopted_.exchange(true, std::memory_order_acquire)) return false;
  tid_ = this_thread_id();
  ring_.view().slots()[slot_].tid.store(tid_, kRelaxed);
  depth_ = 0;
  next_step_ = 0;
  steps_overruled_ = 0;
  is_in_phase_ = false;
  return true;
}

void Writer::lend_to(std::uint32_t tid) {
  tid_ = tid;
  ring_.view().slots()[slot_].tid.store(0, kRelaxed);
}

void Writer::disown() {
  if (step_) end(std::exchange(step_, {}), {}, {}, kUnfinished);
  ring_.view().slots()[slot_].tid.store(0, kRelaxed);
  adopted_.store(false, std::memory_order_release);
}

std::uint64_t Writer::add(Record record) {
  if (record.tid == 0 && !is_on_device(record.category)) record.tid = tid_;
  if (step_ && record.category == Category::kSpan) step_sizes_.add_args(record.args.text);
  const NoticeQueue& notices = ring_.notices();
  if (record.end - record.start >= notices.op_threshold() || notices.history() != nullptr) {
    tell_rules(record);
  }
  return lane(ring_.governor().lane_for(record)).append(record);
}

void Writer::credit_op() {
  const HostLanguage* language = host_language.load(std::memory_order_acquire);
  if (language != nullptr && language->credit_task(ring_)) return;
  ring_.view().slots()[slot_].unowned_op.store(now(), kRelaxed);
}

void Writer::tell_rules(const Record& record) {
  if (!traits(record.category).timed || (record.flags & kUnfinished) != 0) return;
  NoticeQueue& notices = ring_.notices();
  if (notices.traces_ops() && (from_torch(record.category) || record.category == Category::kNvtx)) {
    credit_op();
  }
  const Vocabulary vocabulary = traits(record.category).vocabulary;
  const auto text = [&](const Name& name) {
    return name.id != 0 ? name_text(ring_.view(), vocabulary, name.id) : name.text;
  };
  const Ticks duration = record.end - record.start;
  Baseline exceeded;
  DurationHistory* history = notices.history();
  // There are too few phases for a history, so the rules see each.
  const bool is_phase = history != nullptr && pace::is_phase(record.category, record.args.text);
  if (history != nullptr && !is_phase && DurationHistory::covers(record.category)) {
    exceeded = history->add(record.category, text(record.name), duration, record.end);
    TimingQueue* timings = notices.timings();
    if (timings != nullptr && record.name.id != 0) timings->add(record);
  }
  if (duration < notices.threshold() && exceeded.ceiling == 0 && !is_phase) return;

  const auto encloses_as_torch = [&](OpenRef ref) {
    const OpenEntry& outer = open_[ref.index];
    return open_.is_open(ref) && from_torch(outer.category.load(kRelaxed)) &&
           outer.start.load(kRelaxed) <= record.start;
  };
  const bool inside_torch =
      (record.flags & kOverlapping) == 0 &&
      std::any_of(nested_.begin(), nested_.begin() + depth_, encloses_as_torch);
  if (!notices.post({record.category, record.flags, inside_torch, record.tid, record.start,
                     record.end, record.number, text(record.name), text(record.args), exceeded,
                     has_more_ops_})) {
    ring_.count(Loss::kNoticeDropped);
  }
}

void Writer::store_text(OpenEntry& entry, const Name& name, std::string_view args) {
  const std::string_view spelled = name.id == 0 ? cut_utf8(name.text, entry.text.size()) : "";
  args = args.substr(0, entry.text.size() - spelled.size());
  store_shared(store_shared(entry.text.data(), spelled), args);
  entry.name_bytes.store(static_cast<std::uint8_t>(spelled.size()), kRelaxed);
  entry.args_bytes.store(static_cast<std::uint8_t>(args.size()), kRelaxed);
}

void Writer::relabel(OpenEntry& entry, const Name& name, std::string_view args) {
  entry.revision.fetch_add(1, kRelaxed);
  std::atomic_thread_fence(std::memory_order_release);
  entry.name_id.store(name.id, kRelaxed);
  store_text(entry, name, args);
  entry.revision.fetch_add(1, std::memory_order_release);
}

Flags Writer::unwind_to(OpenRef ref, std::uint8_t depth) {
  if (depth >= depth_ || nested_[depth] != ref) return kOverlapping;
  for (std::size_t above = depth + 1U; above < depth_; ++above) {
    // If another thread ends it and the entry is reused just now, a stranger gets the flag
    // while open. That only moves it to a track of its own.
    const OpenRef survivor = nested_[above];
    if (open_.is_open(survivor)) open_[survivor.index].flags.fetch_or(kOverlapping, kRelaxed);
  }
  depth_ = depth;
  return 0;
}

void Writer::add_ended(const OpenEntry& entry, Ticks time, std::string_view name,
                       std::string_view args, Flags flags) {
  const std::string_view text(entry.text.data(), entry.text.size());
  const std::size_t name_bytes = entry.name_bytes.load(kRelaxed);
  if (name.empty()) name = text.substr(0, name_bytes);
  if (args.empty()) args = text.substr(name_bytes, entry.args_bytes.load(kRelaxed));
  const Category category = entry.category.load(kRelaxed);
  if (time - entry.start.load(kRelaxed) >= static_cast<Ticks>(Governor::kBaseThreshold))
    count_denormals();
  // An op's arguments are its shapes, which repeat.
  const Name packed = category == Category::kOp
                          ? ring_.names(Vocabulary::kOps).intern_if_roomy(args)
                          : Name{0, args};
  add({.category = category,
       .flags = static_cast<Flags>(flags | (entry.flags.load(kRelaxed) & kOverlapping)),
       .tid = entry.tid.load(kRelaxed),
       .start = entry.start.load(kRelaxed),
       .end = time,
       .number = entry.number.load(kRelaxed),
       .name = {entry.name_id.load(kRelaxed), name},
       .args = packed});
}

}  // namespace contprof
