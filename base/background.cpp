#include "base/background.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <future>
#include <mutex>
#include <string>
#include <utility>

#include "base/file.h"
#include "base/log.h"
#include "base/own_cpu.h"
#include "base/own_files.h"

namespace contprof {
namespace {

// While it lives, the calling thread allocates from one malloc arena that all of the recorder's
// threads share. glibc would give each its own, and with it 64 MiB of address space. Its only
// setting for that is for the whole process. Under another allocator this does nothing.
//
// It must come before the thread's first allocation, which includes its first thread_local.
class SharedArena {
 public:
  SharedArena();
  SharedArena(const SharedArena&) = delete;
  SharedArena& operator=(const SharedArena&) = delete;
  ~SharedArena();
};

namespace arenas {

// NOLINTBEGIN(performance-no-int-to-ptr)

// glibc keeps a thread's arena in a thread-local word, which is somewhere near errno.
constexpr std::size_t kWordsSearched = 64;
// An arena's memory is aligned to this. It begins with a pointer to the arena, which follows it.
constexpr std::uintptr_t kHeapBytes = std::uintptr_t{64} << 20;
constexpr std::uintptr_t kLongestHeapHeader = 128;

// A forked child searches again, since its arenas are all up for grabs.
std::atomic<pid_t> searching_in{0};
std::atomic<pid_t> searched_in{0};
std::size_t place = 0;
std::uintptr_t shared = 0;  // 0 if none was found

volatile std::uintptr_t& word_at(std::size_t index) {
  const auto middle = reinterpret_cast<std::uintptr_t>(&errno) & ~(sizeof(std::uintptr_t) - 1);
  return (reinterpret_cast<volatile std::uintptr_t*>(middle) - kWordsSearched / 2)[index];
}

// The word is the one that a first allocation sets to the arena of the block that it gives.
void search() {
  std::array<bool, kWordsSearched> was_empty{};
  for (std::size_t index = 0; index < kWordsSearched; ++index) {
    was_empty[index] = word_at(index) == 0;
  }
  void* volatile block = std::malloc(1);
  const std::uintptr_t heap = reinterpret_cast<std::uintptr_t>(block) & ~(kHeapBytes - 1);
  shared = 0;
  for (std::size_t index = 0; index < kWordsSearched && heap != 0; ++index) {
    const std::uintptr_t word = word_at(index);
    if (was_empty[index] && word > heap && word - heap <= kLongestHeapHeader &&
        *reinterpret_cast<const std::uintptr_t*>(heap) == word) {
      place = index;
      shared = word;
    }
  }
  std::free(block);
}

// NOLINTEND(performance-no-int-to-ptr)

}  // namespace arenas

SharedArena::SharedArena() {
  const pid_t pid = getpid();
  if (arenas::searching_in.exchange(pid) != pid) {
    arenas::search();
    arenas::searched_in.store(pid);
  }
  while (arenas::searched_in.load() != pid) usleep(50);
  if (arenas::shared != 0) arenas::word_at(arenas::place) = arenas::shared;
}

// glibc counts an arena's threads, and has counted only the first of ours. With none counted out,
// the count stays at one, and the arena is not handed on to a thread of the program's.
SharedArena::~SharedArena() {
  if (arenas::shared != 0) arenas::word_at(arenas::place) = 0;
}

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

struct Spawner {
  std::mutex mutex;  // held by the caller whose turn it is; guards `is_running`
  bool is_running = false;
  std::atomic<const std::function<int()>*> job{nullptr};
  int result = 0;
  Bell done;
  BackgroundThread thread;

  void run() {
    for (; !thread.stopping(); thread.sleep_until(kNever)) {
      if (const auto* create = job.exchange(nullptr)) {
        result = (*create)();
        done.ring();
      }
    }
  }
};

// Never freed: a thread that was given up on may call at any later time.
std::atomic<Spawner*> the_spawner{nullptr};

// Gives what `create` gives, or ESRCH if there is no spawner.
int call_on_spawner(const std::function<int()>& create) {
  Spawner* spawner = the_spawner.load();
  if (spawner == nullptr) return ESRCH;
  const std::lock_guard lock(spawner->mutex);
  if (!spawner->is_running) return ESRCH;
  spawner->job.store(&create);
  spawner->thread.wake();
  spawner->done.wait_until(kNever);
  return spawner->result;
}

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

void start_spawner() {
  if (the_spawner.load() == nullptr) the_spawner.store(new Spawner);
  Spawner& spawner = *the_spawner.load();
  const std::lock_guard lock(spawner.mutex);
  if (spawner.is_running) return;
  spawner.thread.start(
      "contprof-spawn", [&spawner](BackgroundThread& /*self*/) { spawner.run(); },
      Files::kPrograms);
  spawner.is_running = true;
}

void stop_spawner() {
  Spawner* spawner = the_spawner.load();
  if (spawner == nullptr) return;
  const std::lock_guard lock(spawner->mutex);
  spawner->is_running = false;
  spawner->thread.stop();
}

void forget_spawner_after_fork() { the_spawner.store(nullptr); }

}  // namespace contprof
