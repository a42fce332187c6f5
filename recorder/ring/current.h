// These give the process's current ring, and each thread's writer in it.
//
// A thread that has written holds a reference to its ring until its next event or its exit.
// So stopping never has to wait for a writer, nor an append to announce itself.
#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "recorder/ring/ring.h"
#include "recorder/ring/writer.h"

namespace contprof {

// Null to stop recording. Callers take turns.
void set_current_ring(std::shared_ptr<Ring> ring);
// Drops every claim on the parent's ring without touching it: the child has no such mapping.
// Unless null, `on_first_event` is called once, by the first thread that has something to write.
// It may set a ring.
void forget_current_ring_after_fork(void (*on_first_event)() noexcept = nullptr);

namespace detail {

struct Attachment {
  std::uint64_t epoch;  // of the ring that the other two belong to
  Writer* writer;
  Ring* ring;
};

// Odd while there is a current ring, or one would be made for an event. Every change makes it
// larger.
inline std::atomic<std::uint64_t> current_epoch{0};
inline constinit thread_local Attachment attachment{};

// A copy of a thread's attachment, found by its thread pointer. In a library that is loaded late,
// a thread_local costs a call into the loader. Threads that hash to a taken seat do without.
struct alignas(32) Seat {
  std::atomic<std::uintptr_t> owner;  // 0 if free; the rest is for the owner alone
  std::uint64_t epoch;
  Writer* writer;
};
inline constinit std::array<Seat, 256> seats{};

inline std::uintptr_t thread_pointer() {
#if defined(__x86_64__) || defined(__aarch64__)
  return reinterpret_cast<std::uintptr_t>(__builtin_thread_pointer());
#else
  return pthread_self();
#endif
}
inline Seat& seat_for(std::uintptr_t thread) {
  return seats[static_cast<std::uint32_t>(thread >> 12) * 0x9e3779b9U >> 24];
}
// ready_writer() by way of `attachment`. It takes the thread's seat if that is free.
Writer* unseated_writer() noexcept;

// Brings `attachment` up to date.
void attach() noexcept;
// For a thread that has an event and no ring.
Ring* ask_for_ring() noexcept;

}  // namespace detail

inline bool is_recording() {
  return detail::current_epoch.load(std::memory_order_relaxed) % 2 != 0;
}

// Tells rings apart. Valid after current_ring() or current_writer() on the same thread.
inline std::uint64_t attached_epoch() { return detail::attachment.epoch; }

// Null unless recording. What these return is valid until the thread calls either again.
inline Ring* current_ring() {
  const detail::Attachment& mine = detail::attachment;
  if (mine.epoch != detail::current_epoch.load(std::memory_order_relaxed)) detail::attach();
  return mine.ring;
}

// This thread's writer, if it has one already.
inline Writer* ready_writer() {
  const std::uintptr_t thread = detail::thread_pointer();
  const detail::Seat& seat = detail::seat_for(thread);
  if (seat.owner.load(kRelaxed) == thread && seat.epoch == detail::current_epoch.load(kRelaxed))
      [[likely]] {
    return seat.writer;
  }
  return detail::unseated_writer();
}

// For one event, which is counted as lost if there is no slot for this thread.
inline Writer* current_writer() {
  if (Writer* writer = ready_writer()) [[likely]] {
    return writer;
  }
  const detail::Attachment& mine = detail::attachment;
  Ring* ring = current_ring();
  if (ring == nullptr && is_recording()) ring = detail::ask_for_ring();
  if (ring == nullptr) return nullptr;
  if (mine.writer == nullptr) detail::attachment.writer = ring->take_writer();
  if (mine.writer == nullptr) ring->count(Loss::kNoThreadSlot);
  return mine.writer;
}

// Ends a range of the ring that current_ring() just returned, even if this thread has no slot.
[[gnu::always_inline]] inline void end_range(Ring& ring, OpenRef ref, std::string_view name = {},
                                             std::string_view args = {}, Flags flags = 0) {
  detail::Attachment& mine = detail::attachment;
  if (mine.writer == nullptr) [[unlikely]] {
    mine.writer = ring.take_writer();
    if (mine.writer == nullptr) {
      ring.count(Loss::kNoThreadSlot);
      ring.open().free(ref);
      return;
    }
  }
  mine.writer->end(ref, name, args, flags);
}

}  // namespace contprof
