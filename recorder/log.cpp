#include "recorder/log.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <functional>
#include <new>

#include "recorder/file.h"
#include "recorder/text.h"

namespace contprof {

void say(std::string_view message) noexcept {
  try {
    write_all(STDERR_FILENO, "contprof: " + printable(message) + "\n");
  } catch (const std::bad_alloc&) {
    write_all(STDERR_FILENO, "contprof: out of memory\n");
  }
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
