#include "fr_dump/cli/terminal.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <thread>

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

void write_line(const std::string& text) {
  const std::lock_guard lock(stderr_mutex);
  erase_status_line();
  write_all(STDERR_FILENO, "fr-dump: " + text + "\n");
}

std::string_view variable_or_empty(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

void tell(const std::string& message) { write_line(printable(message)); }

void warn(const std::string& message) {
  write_line((takes_colour(STDERR_FILENO) ? "\x1b[33mwarning:\x1b[0m " : "warning: ") +
             printable(message));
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

struct ProgressBar::State {
  std::uint64_t input_bytes = 0;
  std::uint64_t bytes_before = 0;
  // Of the read in hand. How many passes a command makes is not known beforehand.
  std::atomic<std::size_t> process = 0;
  std::atomic<std::size_t> processes = 0;
  std::atomic<std::uint64_t> pass = 0;
  std::atomic<std::uint64_t> events = 0;
  std::atomic<std::uint64_t> expected = 0;

  std::mutex mutex;
  std::condition_variable ended;
  bool has_ended = false;
  std::thread painter;

  std::string line() const;
  void paint();
};

namespace {

std::uint64_t bytes_read_so_far() {
  const std::string text = read_small_file("/proc/self/io");
  constexpr std::string_view kKey = "rchar:";
  return text.starts_with(kKey) ? std::strtoull(&text[kKey.size()], nullptr, 10) : 0;
}

std::string progress_bar(std::uint64_t done, std::uint64_t all) {
  constexpr std::size_t kWidth = 24;
  const double share = all != 0 ? static_cast<double>(done) / static_cast<double>(all) : 0;
  const auto percent = static_cast<std::size_t>(std::min(share, 1.0) * 100);
  return fmt::format("[{:<{}}] {:3}%", std::string(percent * kWidth / 100, '#'), kWidth, percent);
}

class ProgressStage final : public ForwardingSink {
 public:
  ProgressStage(EventSink& next, ProgressBar::State& state) : ForwardingSink(next), state_(state) {}

  void event(const Event& event) override {
    state_.events.store(++events_, std::memory_order_relaxed);
    next().event(event);
  }
  void end(const RecordingInfo& info) override {
    state_.expected = events_;
    next().end(info);
  }

 private:
  ProgressBar::State& state_;
  std::uint64_t events_ = 0;
};

}  // namespace

std::string ProgressBar::State::line() const {
  if (pass == 0) return progress_bar(bytes_read_so_far() - bytes_before, input_bytes) + " reading";
  const std::string which =
      processes > 1 ? fmt::format(" process {} of {},", process + 1, processes.load()) : "";
  return fmt::format("{}{} pass {}, {} events", progress_bar(events, expected), which, pass.load(),
                     events.load());
}

void ProgressBar::State::paint() {
  using std::chrono::milliseconds;
  std::unique_lock lock(mutex);
  for (milliseconds wait(500); !ended.wait_for(lock, wait, [this] { return has_ended; });) {
    show_status(line());
    wait = milliseconds(100);
  }
}

ProgressBar::ProgressBar(const std::vector<std::string>& paths) {
  if (!is_capable_terminal(STDERR_FILENO)) return;
  state_ = std::make_shared<State>();
  for (const std::string& path : paths) {
    std::error_code error;
    const std::uint64_t bytes = std::filesystem::file_size(path, error);
    if (!error) state_->input_bytes += bytes;
  }
  state_->bytes_before = bytes_read_so_far();
  state_->painter = std::thread(&State::paint, state_.get());
}

ProgressBar::~ProgressBar() {
  if (state_ == nullptr) return;
  {
    const std::lock_guard lock(state_->mutex);
    state_->has_ended = true;
  }
  state_->ended.notify_one();
  state_->painter.join();
  erase_status();
}

void ProgressBar::watch(std::vector<Recording>& processes) {
  if (state_ == nullptr) return;
  for (std::size_t i = 0; i < processes.size(); ++i) {
    const auto passes = std::make_shared<std::uint64_t>(0);
    const auto start = [state = state_, i, count = processes.size(), passes](EventSink& next,
                                                                             StoredSource& source) {
      state->process = i;
      state->processes = count;
      state->events = 0;
      state->expected = source.expected_events();
      state->pass = ++*passes;
      return std::make_unique<ProgressStage>(next, *state);
    };
    processes[i] = processes[i].through(start);
  }
}

}  // namespace contprof::cli
