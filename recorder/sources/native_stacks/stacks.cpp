#include "recorder/sources/native_stacks/stacks.h"

#include <new>
#include <set>

#include "recorder/ring/current.h"
#include "recorder/ring/thread_names.h"
#include "recorder/sources/native_stacks/look.h"

namespace contprof {
namespace {

// The threads that have recorded something, or that Python has named.
std::set<std::uint32_t> known_threads(const RingView& view) {
  std::set<std::uint32_t> tids;
  for (const auto& [tid, name] : read_thread_names(view)) tids.insert(tid);
  return tids;
}

void write_look(const native::Look& look, Ticks asked_at, Writer& writer) {
  // One look must not wash out what led up to it.
  std::uint64_t room =
      writer.ring().view().geometry().lanes[index_of(Lane::kOverview)].bytes() / 16;
  std::uint64_t missed = look.missed;
  std::vector<RecordFrame> frames;
  for (const native::SeenThread& thread : look.threads) {
    Record record{.category = Category::kNativeStack,
                  .flags = thread.flags,
                  .tid = thread.tid,
                  .start = std::min(asked_at, thread.time),
                  .end = thread.time,
                  .args = {0, thread.args}};
    std::uint64_t size = max_encoded_size(record);
    frames.clear();
    for (const native::Word address : thread.addresses) {
      const NativeFrame& frame = look.frames.at(address);
      frames.push_back({writer.intern(record.category, frame.function),
                        writer.intern(record.category, frame.module)});
      size += max_encoded_size(frames.back());
    }
    if (size > room) {
      ++missed;
      continue;
    }
    room -= size;
    record.stack = frames;
    writer.add(record);
  }
  writer.ring().count(Loss::kNativeStackMissed, missed);
}

}  // namespace

std::vector<Frame> NativeStack::frame_views() const {
  std::vector<Frame> views;
  for (const NativeFrame& frame : frames) views.push_back({frame.function, frame.module});
  return views;
}

void record_native_stacks(Ticks asked_at, bool running_too) {
  Writer* writer = current_writer();
  if (writer == nullptr) return;
  try {
    const std::set<std::uint32_t> known = known_threads(writer->ring().view());
    const auto matters = [&known](std::uint32_t tid) { return known.contains(tid); };
    write_look(native::take_look({0, running_too, matters}), asked_at, *writer);
  } catch (const std::bad_alloc&) {
    writer->ring().count(Loss::kNativeStackMissed);
  }
}

NativeStackSet read_native_stacks(pid_t pid) {
  const native::Look look = native::take_look({pid});
  NativeStackSet stacks{{}, look.missed, look.why_missed};
  for (const native::SeenThread& thread : look.threads) {
    NativeStack& stack = stacks.threads.emplace_back();
    stack = {thread.tid, thread.flags, thread.args, {}};
    for (const native::Word address : thread.addresses) {
      stack.frames.push_back(look.frames.at(address));
    }
  }
  return stacks;
}

}  // namespace contprof
