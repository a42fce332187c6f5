#include "recorder/ring/current.h"

#include <unistd.h>

#include <cerrno>
#include <new>
#include <system_error>
#include <utility>

namespace contprof {
namespace {

using detail::attachment;
using detail::current_epoch;

struct Installed {
  std::shared_ptr<Ring> ring;
  std::uint64_t epoch;
};

std::atomic<const Installed*> installed{nullptr};
// Threads between loading `installed` and taking their reference.
std::atomic<int> attaching{0};

// Storage for a reference with no destructor of its own: the key's destructor drops it, and
// unlike a thread_local's, that one runs again if a later destructor records something.
struct RingReference {
  alignas(std::shared_ptr<Ring>) std::array<std::byte, sizeof(std::shared_ptr<Ring>)> storage;

  void take(const std::shared_ptr<Ring>& ring) { new (storage.data()) std::shared_ptr<Ring>(ring); }
  void drop() {
    std::destroy_at(std::launder(reinterpret_cast<std::shared_ptr<Ring>*>(storage.data())));
  }
};
constinit thread_local RingReference reference{};

void detach(void* /*key_value*/ = nullptr) {
  const detail::Attachment old = std::exchange(attachment, {});
  if (old.ring == nullptr) return;
  const std::uintptr_t thread = detail::thread_pointer();
  auto& owner = detail::seat_for(thread).owner;
  if (owner.load(kRelaxed) == thread) owner.store(0, std::memory_order_release);
  // A ring that was stopped needs no cleaning up, and may have been wiped.
  if (old.writer != nullptr && old.epoch == current_epoch.load()) old.ring->give_back(*old.writer);
  reference.drop();
}

// The wait is a few instructions, unless a thread is frozen there. Then the caller must leak.
// Threads that arrive after a count of zero find `installed` cleared, and do not matter.
bool wait_for_attaching_threads() {
  for (int tries = 0; tries < 1000; ++tries) {
    if (attaching.load() == 0) return true;
    usleep(100);
  }
  return false;
}

pthread_key_t exit_key;
std::atomic<void (*)() noexcept> first_event_listener{nullptr};

}  // namespace

Writer* detail::unseated_writer() noexcept {
  const Attachment& mine = attachment;
  if (mine.writer == nullptr || mine.epoch != current_epoch.load(kRelaxed)) return nullptr;
  Seat& seat = seat_for(thread_pointer());
  std::uintptr_t owner = seat.owner.load(kRelaxed);
  if (owner == 0 &&
      seat.owner.compare_exchange_strong(owner, thread_pointer(), std::memory_order_acquire)) {
    seat.epoch = mine.epoch;
    seat.writer = mine.writer;
  }
  return mine.writer;
}

void detail::attach() noexcept {
  const int saved_errno = errno;
  detach();
  // If `installed` is cleared after this load, the epoch moves on and brings us back here.
  const std::uint64_t epoch = current_epoch.load();
  attaching.fetch_add(1);
  if (const Installed* current = installed.load()) {
    reference.take(current->ring);
    attachment = {current->epoch, nullptr, current->ring.get()};
    pthread_setspecific(exit_key, &attachment);
  } else {
    attachment.epoch = epoch & ~std::uint64_t{1};
  }
  attaching.fetch_sub(1);
  errno = saved_errno;
}

Ring* detail::ask_for_ring() noexcept {
  const int saved_errno = errno;
  if (const auto listener = first_event_listener.exchange(nullptr)) listener();
  errno = saved_errno;
  return current_ring();
}

void set_current_ring(std::shared_ptr<Ring> ring) {
  static const int key_error = pthread_key_create(&exit_key, detach);
  if (ring != nullptr && key_error != 0) {
    throw std::system_error(key_error, std::generic_category(), "no thread-specific key is left");
  }
  if (const Installed* old = installed.exchange(nullptr)) {
    current_epoch.fetch_add(1);
    if (wait_for_attaching_threads()) delete old;
    detach();
  } else if (is_recording()) {
    current_epoch.fetch_add(1);
  }
  first_event_listener.store(nullptr);
  if (ring != nullptr) {
    const auto* fresh = new Installed{std::move(ring), current_epoch.load() + 1};
    // The epoch first: a thread attached to one that is yet to come would take its ring for
    // stopped, and abandon a slot with every event.
    current_epoch.fetch_add(1);
    installed.store(fresh);
  }
}

void forget_current_ring_after_fork(void (*on_first_event)() noexcept) {
  installed.store(nullptr);
  first_event_listener.store(on_first_event);
  current_epoch.store((current_epoch.load() | 1) + (on_first_event != nullptr ? 2 : 1));
  attaching.store(0);
  for (detail::Seat& seat : detail::seats) seat.owner.store(0, kRelaxed);
  attachment = {};
}

}  // namespace contprof
