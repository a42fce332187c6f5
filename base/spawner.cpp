#include "base/spawner.h"

#include <atomic>
#include <cerrno>
#include <mutex>

#include "base/background.h"

namespace contprof {
namespace {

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

}  // namespace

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

}  // namespace contprof
