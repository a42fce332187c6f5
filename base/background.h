// The recorder's own threads.
#pragma once

#include <pthread.h>

#include <atomic>
#include <functional>
#include <optional>
#include <string_view>

#include "base/clock.h"

namespace contprof {

// Wakes one waiting thread. Rings that come while nobody waits are kept, as one.
class Bell {
 public:
  Bell() = default;
  Bell(const Bell&) = delete;
  Bell& operator=(const Bell&) = delete;

  // Safe in a signal handler.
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

}  // namespace contprof
