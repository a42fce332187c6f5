#include "fr_dump/cli/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>

#include "base/file.h"
#include "base/text.h"

namespace contprof::cli {
namespace {

std::mutex stderr_mutex;
bool status_is_shown = false;
bool status_has_ended = false;

void erase_status_line() {
  if (std::exchange(status_is_shown, false)) write_all(STDERR_FILENO, "\r\x1b[K");
}

std::string_view variable_or_empty(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

void tell(const std::string& message) {
  constexpr std::string_view kWarning = "warning:";
  std::string text = printable(message);
  if (text.starts_with(kWarning) && takes_colour(STDERR_FILENO)) {
    text = "\x1b[33m" + text.insert(kWarning.size(), "\x1b[0m");
  }
  const std::lock_guard lock(stderr_mutex);
  erase_status_line();
  write_all(STDERR_FILENO, "fr-dump: " + text + "\n");
}

bool is_capable_terminal(int file) {
  return isatty(file) != 0 && variable_or_empty("TERM") != "dumb";
}

bool takes_colour(int file) {
  return is_capable_terminal(file) && variable_or_empty("NO_COLOR").empty();
}

void show_status(std::string_view text) {
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  if (foreground > 0 && foreground != getpgrp()) return;
  // A line that wraps could not be erased.
  winsize size{};
  const bool is_known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col != 0;
  text = text.substr(0, is_known ? size.ws_col - 1 : 79);
  const std::lock_guard lock(stderr_mutex);
  if (status_has_ended) return;
  status_is_shown = true;
  write_all(STDERR_FILENO, "\r" + std::string(text) + "\x1b[K");
}

void erase_status() {
  const std::lock_guard lock(stderr_mutex);
  erase_status_line();
}

void end_status() {
  const std::lock_guard lock(stderr_mutex);
  erase_status_line();
  status_has_ended = true;
}

}  // namespace contprof::cli
