#include "recorder/log.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <functional>
#include <new>

#include "recorder/file.h"
#include "recorder/text.h"

namespace contprof {
namespace {

// A pipe whose reader has gone raises SIGPIPE, which would kill a host that never wrote there.
void write_to_stderr(std::string_view line) {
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
}

}  // namespace

void say(std::string_view message) noexcept {
  const int saved_errno = errno;
  try {
    write_to_stderr("contprof: " + printable(message) + "\n");
  } catch (const std::bad_alloc&) {
    write_to_stderr("contprof: out of memory\n");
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
