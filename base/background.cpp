#include "base/background.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <future>
#include <string>
#include <utility>

#include "base/file.h"
#include "base/log.h"
#include "base/own_cpu.h"
#include "base/own_files.h"
#include "base/shared_arena.h"
#include "base/spawner.h"

namespace contprof {
namespace {

// A new thread inherits its creator's mask, so blocking here leaves no gap.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &saved_, nullptr); }

 private:
  sigset_t saved_{};
};

}  // namespace

void Bell::ring() {
  if (state_.exchange(kRung) == kAwaited) {
    syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
  }
}

bool Bell::wait_until(Ticks deadline) {
  constexpr Ticks kLongestWait = 3600 * kTicksPerSecond;
  while (true) {
    if (State rung = kRung; state_.compare_exchange_strong(rung, kSilent)) return true;
    const Ticks left = deadline - now();
    if (left <= 0) return false;
    State silent = kSilent;
    state_.compare_exchange_strong(silent, kAwaited);
    const std::int64_t ns = std::min(left, kLongestWait) * kTickNs;
    const timespec limit{ns / 1'000'000'000, ns % 1'000'000'000};
    syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, kAwaited, &limit, nullptr, 0);
  }
}

void BackgroundThread::start(const char* name, Body body, Files files) {
  name_ = name;
  body_ = std::move(body);
  files_ = files;
  stopping_.store(false, std::memory_order_relaxed);
  if (files == Files::kPrograms && has_own_files()) {
    errno = call_on_spawner([this] { return create(); });
  } else {
    errno = create();
  }
  if (errno != 0) throw_errno(std::string("cannot start the thread ") + name);
  // Until then it would pass for one of the program's, and be parked by a crash.
  named_.wait_until(kNever);
}

int BackgroundThread::create() {
  // The default follows `ulimit -s`. This is what it is without a limit.
  constexpr std::size_t kStackBytes = std::size_t{2} << 20;
  const SignalsBlocked blocked;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, run, this);
  pthread_attr_destroy(&attributes);
  if (error == 0) thread_ = thread;
  return error;
}

void* BackgroundThread::run(void* self) {
  const SharedArena arena;
  auto& thread = *static_cast<BackgroundThread*>(self);
  pthread_setname_np(pthread_self(), thread.name_);
  thread.named_.ring();
  if (thread.files_ == Files::kOwn) take_own_files();
  try {
    const CountedAsOverhead counted(thread.name_);
    std::exchange(thread.body_, nullptr)(thread);
  } catch (const std::exception& error) {
    say(std::string("thread ") + thread.name_ + " has stopped: " + error.what());
  }
  thread.finished_.ring();
  return nullptr;
}

void BackgroundThread::stop() { stop_by(kNever); }

bool BackgroundThread::stop_by(Ticks deadline) {
  if (!thread_) return true;
  stopping_.store(true, std::memory_order_release);
  wake();
  if (!finished_.wait_until(deadline)) return false;
  pthread_join(*thread_, nullptr);
  thread_.reset();
  return true;
}

void with_programs_files(const std::function<void()>& work) {
  std::packaged_task<void()> task(work);
  BackgroundThread thread;
  thread.start(
      "contprof-call", [&task](BackgroundThread& /*self*/) { task(); }, Files::kPrograms);
  thread.stop();
  task.get_future().get();
}

}  // namespace contprof
