// The recorder's own threads are started, woken and stopped here.
#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>
#include <ctime>
#include <functional>
#include <optional>
#include <string_view>

#include "base/clock.h"

namespace contprof {

// A Bell wakes one waiting thread. Rings that come while nobody waits are kept, as one.
class Bell {
 public:
  Bell() = default;
  Bell(const Bell&) = delete;
  Bell& operator=(const Bell&) = delete;

  // It is safe in a signal handler.
  void ring();
  // True if the bell rang before `deadline`.
  bool wait_until(Ticks deadline);

 private:
  // A futex, as before glibc 2.30 a semaphore's timeout moves with the wall clock.
  enum State : int { kSilent, kAwaited, kRung };
  std::atomic<State> state_{kSilent};
};

// Whose descriptors a thread has. See own_files.h.
enum class Files : bool {
  kOwn,
  kPrograms,  // for a thread that calls another library, and opens nothing itself
};

// How the name of each of these threads begins.
inline constexpr std::string_view kOwnThreadPrefix = "contprof-";

// A named thread that receives none of the host's signals and lets no exception escape.
// The body returns once stopping() is true. The destructor joins it. With files of its own, a
// descriptor that it opens means nothing on any other thread.
class BackgroundThread {
 public:
  using Body = std::function<void(BackgroundThread&)>;

  BackgroundThread() = default;
  BackgroundThread(const BackgroundThread&) = delete;
  BackgroundThread& operator=(const BackgroundThread&) = delete;
  ~BackgroundThread() { stop(); }

  // Throws std::system_error.
  void start(const char* name, Body body, Files files = Files::kOwn);
  void stop();
  // Like stop(), but gives up at `deadline` and returns false. The thread is then still
  // running, so neither this object nor anything the body uses may ever be destroyed.
  bool stop_by(Ticks deadline);

  bool stopping() const { return stopping_.load(std::memory_order_acquire); }
  void wake() { wake_.ring(); }
  void sleep_until(Ticks deadline) { wake_.wait_until(deadline); }

 private:
  static void* run(void* self);
  int create();

  const char* name_ = nullptr;
  Body body_;
  Files files_ = Files::kOwn;
  std::atomic<bool> stopping_{false};
  Bell named_;
  Bell wake_;
  Bell finished_;
  std::optional<pthread_t> thread_;
};

// For a thread with files of its own: does `work` on one that has the program's, and waits for
// it. Throws what that throws.
void with_programs_files(const std::function<void()>& work);

// A new thread gets its creator's descriptors. So one thread keeps the program's, and creates
// threads for those of ours that have left them.

// Callers take turns, and have the program's files. Starting again does nothing.
void start_spawner();
void stop_spawner();
void forget_spawner_after_fork();

// These are safe in a signal handler, and on memory that processes share.

inline timespec to_timespec(Ticks time) {
  return {time / kTicksPerSecond, time % kTicksPerSecond * kTickNs};
}

// Returns once `word` differs from `seen`, after `patience`, or for no reason.
inline void wait_for_change(std::atomic<std::uint32_t>& word, std::uint32_t seen, Ticks patience) {
  const timespec limit = to_timespec(patience);
  syscall(SYS_futex, &word, FUTEX_WAIT, seen, &limit, nullptr, 0);
}

inline void change_and_wake(std::atomic<std::uint32_t>& word) {
  word.fetch_add(1);
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace contprof
