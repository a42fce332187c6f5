#include "fr_dump/cli/progress.h"

#include <fmt/core.h>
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
#include "fr_dump/cli/terminal.h"
#include "fr_dump/model/stage.h"

namespace contprof::cli {

struct Progress::State {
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

class ProgressStage final : public selecting::Stage {
 public:
  ProgressStage(EventSink& next, Progress::State& state) : Stage(next), state_(state) {}

  void event(const Event& event) override {
    state_.events.store(++events_, std::memory_order_relaxed);
    next().event(event);
  }
  void end(const RecordingInfo& info) override {
    state_.expected = events_;
    next().end(info);
  }

 private:
  Progress::State& state_;
  std::uint64_t events_ = 0;
};

}  // namespace

std::string Progress::State::line() const {
  if (pass == 0) return progress_bar(bytes_read_so_far() - bytes_before, input_bytes) + " reading";
  const std::string which =
      processes > 1 ? fmt::format(" process {} of {},", process + 1, processes.load()) : "";
  return fmt::format("{}{} pass {}, {} events", progress_bar(events, expected), which, pass.load(),
                     events.load());
}

void Progress::State::paint() {
  using std::chrono::milliseconds;
  std::unique_lock lock(mutex);
  for (milliseconds wait(500); !ended.wait_for(lock, wait, [this] { return has_ended; });) {
    show_status(line());
    wait = milliseconds(100);
  }
}

Progress::Progress(const std::vector<std::string>& paths) {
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

Progress::~Progress() {
  if (state_ == nullptr) return;
  {
    const std::lock_guard lock(state_->mutex);
    state_->has_ended = true;
  }
  state_->ended.notify_one();
  state_->painter.join();
  erase_status();
}

void Progress::watch(std::vector<Process>& processes) {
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
    processes[i] = selecting::wrapped(processes[i], "", start);
  }
}

}  // namespace contprof::cli
