#include "base/log.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <new>
#include <utility>

#include "base/background.h"
#include "base/file.h"
#include "base/log_queue.h"
#include "base/own_files.h"
#include "base/text.h"

namespace contprof {
namespace {

// False if that would block. A write can still block, if the program takes the room first.
bool try_write_line(std::string_view line) {
  if (!has_stderr()) return true;
  pollfd wanted{STDERR_FILENO, POLLOUT, 0};
  if (poll(&wanted, 1, 0) == 0) return false;
  // A pipe whose reader has gone raises SIGPIPE, which would kill a host that never wrote there.
  sigset_t sigpipe;
  sigset_t saved;
  sigemptyset(&sigpipe);
  sigaddset(&sigpipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &sigpipe, &saved);
  if (!write_all(STDERR_FILENO, line) && errno == EPIPE) {
    const timespec no_wait{};
    sigtimedwait(&sigpipe, nullptr, &no_wait);
  }
  pthread_sigmask(SIG_SETMASK, &saved, nullptr);
  return true;
}

class StderrWriter {
 public:
  void start() {
    const std::lock_guard lock(mutex_);
    if (is_running_) return;
    thread_.start(
        "contprof-log", [this](BackgroundThread& /*self*/) { run(); }, Files::kPrograms);
    is_running_ = true;
  }

  // False if the thread is stuck in a write. It then ends by itself, and cannot be started again.
  bool stop() {
    std::unique_lock lock(mutex_);
    is_running_ = false;
    const Ticks patience = is_stuck_ ? 0 : ticks_from_ms(kLongestWrite.count());
    lock.unlock();
    return thread_.stop_by(now() + patience);
  }

  // False if there is no thread to take it.
  bool put(std::string& line) {
    std::unique_lock lock(mutex_);
    if (!is_running_) return false;
    if (lines_.size() == kMostLines) {
      ++dropped_;
      return true;
    }
    lines_.push_back(std::move(line));
    thread_.wake();
    if (is_stuck_) return true;
    const std::uint64_t number = written_ + lines_.size();
    const std::uint64_t refusals = refusals_;
    const auto is_settled = [&] { return written_ >= number || refusals_ != refusals; };
    is_stuck_ = !changed_.wait_for(lock, kLongestWrite, is_settled);
    return true;
  }

 private:
  static constexpr std::size_t kMostLines = 64;
  static constexpr std::chrono::milliseconds kLongestWrite{1000};
  static constexpr Ticks kBetweenTries = ticks_from_ms(250);

  void run() {
    while (!thread_.stopping()) thread_.sleep_until(write_lines() ? kNever : now() + kBetweenTries);
  }

  // False if some are left.
  bool write_lines() {
    std::unique_lock lock(mutex_);
    while (!lines_.empty()) {
      const std::string line = lines_.front();
      lock.unlock();
      const bool is_out = try_write_line(line);
      lock.lock();
      is_stuck_ = false;
      ++(is_out ? written_ : refusals_);
      changed_.notify_all();
      if (!is_out) return false;
      lines_.pop_front();
      if (dropped_ == 0) continue;
      lines_.push_back("contprof: " + std::to_string(std::exchange(dropped_, 0)) +
                       " lines were dropped while stderr was blocked\n");
    }
    return true;
  }

  std::mutex mutex_;  // guards all but the thread, and is never held in a write
  std::condition_variable changed_;
  bool is_running_ = false;
  bool is_stuck_ = false;
  std::deque<std::string> lines_;
  std::uint64_t written_ = 0;
  std::uint64_t refusals_ = 0;
  std::uint64_t dropped_ = 0;
  BackgroundThread thread_;
};

// Never freed: a thread that was given up on may write at any later time.
std::atomic<StderrWriter*> the_stderr_writer{nullptr};

// Returns once the line is out, since the process may die next, or as soon as stderr turns out to
// be blocked. With the writer's thread the line then waits its turn. Without, it is dropped.
void write_to_stderr(std::string line) {
  StderrWriter* writer = the_stderr_writer.load();
  if (writer == nullptr || !writer->put(line)) try_write_line(line);
}

void write_log_line(std::string_view line) {
  write_to_stderr("contprof: " + std::string(line) + "\n");
}

// Null until someone listens, and never freed.
std::atomic<LogQueue*> queue_for_listener{nullptr};
std::atomic<bool> says_nothing{false};

}  // namespace

LogQueue& log_queue() {
  // A forked child has no listener, and the lines and the lock are its parent's.
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { queue_for_listener.store(nullptr); });
  LogQueue* queue = queue_for_listener.load();
  if (queue != nullptr) return *queue;
  auto fresh = std::make_unique<LogQueue>(write_log_line, std::chrono::milliseconds(250));
  return queue_for_listener.compare_exchange_strong(queue, fresh.get()) ? *fresh.release() : *queue;
}

void say_overdue_lines() {
  if (LogQueue* queue = queue_for_listener.load()) queue->spill_overdue();
}

void set_silent(bool is_silent) noexcept { says_nothing.store(is_silent); }

void say(std::string_view message) noexcept {
  if (says_nothing.load()) return;
  const int saved_errno = errno;
  try {
    LogQueue* queue = queue_for_listener.load();
    queue != nullptr ? queue->put(printable(message)) : write_log_line(printable(message));
  } catch (const std::bad_alloc&) {
    // The line is lost, and the caller may be handling that very failure.
  }
  errno = saved_errno;
}

void say_once(std::string_view message) noexcept {
  // No lock, so a fork cannot catch it held. Once the table is full, nothing more is said.
  static std::array<std::atomic<std::size_t>, 128> said{};
  const std::size_t hash = std::hash<std::string_view>{}(message) | 1U;
  for (auto& cell : said) {
    std::size_t seen = 0;
    if (cell.compare_exchange_strong(seen, hash)) return say(message);
    if (seen == hash) return;
  }
}

void start_stderr_writer() {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { the_stderr_writer.store(nullptr); });
  if (the_stderr_writer.load() == nullptr) the_stderr_writer.store(new StderrWriter);
  the_stderr_writer.load()->start();
}

void stop_stderr_writer() {
  StderrWriter* writer = the_stderr_writer.load();
  if (writer != nullptr && !writer->stop()) the_stderr_writer.store(nullptr);
}

}  // namespace contprof
