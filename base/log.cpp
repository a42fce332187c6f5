#include "base/log.h"

#include <pthread.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <functional>
#include <memory>
#include <new>

#include "base/log_queue.h"
#include "base/stderr_writer.h"
#include "base/text.h"

namespace contprof {
namespace {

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

}  // namespace contprof
