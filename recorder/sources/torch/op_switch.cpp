#include "recorder/sources/torch/op_switch.h"

#include <pthread.h>

#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "base/dynamic_library.h"
#include "recorder/imports.h"
#include "recorder/ring/current.h"

namespace contprof::torch {
namespace {

constinit thread_local pthread_mutex_t* last_locked = nullptr;

int note_and_lock(pthread_mutex_t* mutex) {
  last_locked = mutex;
  return pthread_mutex_lock(mutex);
}

// The lock on torch's list of callbacks, or null if it cannot be found. Callers take turns.
// It has no symbol, so this watches which lock torch takes to answer a question about the list.
pthread_mutex_t* find_callback_lock(const RecordFunctionApi& api) {
  constexpr const char* kFunction = "pthread_mutex_lock";
  std::atomic<void*> original{nullptr};
  if (!redirect_calls(kLibrary, kFunction, reinterpret_cast<void*>(note_and_lock), original)) {
    return nullptr;
  }
  last_locked = nullptr;
  api.has_global_callbacks();
  restore_calls(kLibrary, kFunction, original);
  return last_locked;
}

struct Switch {
  std::mutex mutex;
  pthread_mutex_t* torchs_lock = nullptr;
  RecordFunctionApi api{};
  CallbackHandle observer = 0;
  CallbackHandle counter = 0;  // registered at the first need
  bool is_on = true;
};
constinit Switch the_switch;

// Threads that share an entry take it from each other, which at worst hides some of their ops.
struct ThreadCount {
  std::atomic<std::uint32_t> tid{0};
  std::atomic<std::uint64_t> count{0};
  std::atomic<Ticks> latest{0};
};
std::array<ThreadCount, 1024> thread_counts;
std::atomic<std::uint64_t> all_counts{0};
std::atomic<std::uint32_t> latest_tid{0};

ContextPointer count_op(const RecordFunction& /*function*/) noexcept {
  const Writer* writer = current_writer();
  if (writer == nullptr) return {};
  ThreadCount& mine = thread_counts[writer->tid() % thread_counts.size()];
  mine.tid.store(writer->tid(), kRelaxed);
  mine.count.fetch_add(1, kRelaxed);
  mine.latest.store(now(), kRelaxed);
  all_counts.fetch_add(1, kRelaxed);
  latest_tid.store(writer->tid(), kRelaxed);
  return {};
}

RecordFunctionCallback counting_callback() {
  RecordFunctionCallback callback{count_op, [](const RecordFunction&, ObserverContext*) {},
                                  1 / kOpsPerCount};
  callback.scopes.fill(true);
  callback.scopes[kUserScope] = false;
  return callback;
}

void apply_switch() {
  auto& [mutex, torchs_lock, api, observer, counter, is_on] = the_switch;
  if (observer == 0) return;
  if (is_on) {
    api.reenable_callback(observer);
    if (counter != 0) api.disable_callback(counter);
    return;
  }
  api.disable_callback(observer);
  if (counter != 0) return api.reenable_callback(counter);
  counter = api.add_global_callback(counting_callback());
}

// Once there is a callback, a thread takes torch's lock at its first op, and again after each
// switch. A child that inherited it held would wait for good, so a fork takes it first.
void lock_for_fork() {
  the_switch.mutex.lock();
  if (the_switch.torchs_lock != nullptr) pthread_mutex_lock(the_switch.torchs_lock);
}

// A child begins to record at its first op, so it has to see that.
template <bool in_child>
void unlock_after_fork() {
  if (the_switch.torchs_lock != nullptr) pthread_mutex_unlock(the_switch.torchs_lock);
  if (in_child && !std::exchange(the_switch.is_on, true)) apply_switch();
  the_switch.mutex.unlock();
}

void guard_forks() {
  static std::once_flag once;
  std::call_once(once, pthread_atfork, lock_for_fork, unlock_after_fork<false>,
                 unlock_after_fork<true>);
}

}  // namespace

bool prepare_op_switch(const RecordFunctionApi& api) {
  guard_forks();
  const std::lock_guard lock(the_switch.mutex);
  the_switch.torchs_lock = find_callback_lock(api);
  return the_switch.torchs_lock != nullptr;
}

void adopt_observer(const RecordFunctionApi& api, CallbackHandle observer) {
  const std::lock_guard lock(the_switch.mutex);
  // Torch's list of callbacks is a static object, which must outlive the last switch.
  if (the_switch.api.name == nullptr) run_exit_handler_sooner();
  the_switch.api = api;
  the_switch.observer = observer;
  apply_switch();  // a stop at exit may have left it off
}

void release_observer(bool exiting) {
  const std::lock_guard lock(the_switch.mutex);
  the_switch.observer = 0;
  if (the_switch.counter != 0 && !exiting) {
    the_switch.api.remove_callback(std::exchange(the_switch.counter, 0));
  }
}

void switch_ops(bool on) {
  guard_forks();
  const std::lock_guard lock(the_switch.mutex);
  if (std::exchange(the_switch.is_on, on) != on) apply_switch();
}

OpCount ops_counted_on(std::uint32_t tid) {
  const ThreadCount& its = thread_counts[tid % thread_counts.size()];
  if (its.tid.load(kRelaxed) != tid) return {};
  return {its.count.load(kRelaxed), its.latest.load(kRelaxed)};
}

std::uint64_t ops_counted_in_all() { return all_counts.load(kRelaxed); }

std::uint32_t busy_thread() { return latest_tid.load(kRelaxed); }

}  // namespace contprof::torch
