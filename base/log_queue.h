// A LogQueue holds the recorder's lines for a listener, such as Python's logging. Each line leaves
// once: either the listener takes it, or it goes to the fallback.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace contprof {

class LogQueue {
 public:
  using Clock = std::chrono::steady_clock;
  using Fallback = void (*)(std::string_view line);
  // Whether the calling thread may wait for the listener.
  using MayWait = bool (*)();

  static constexpr std::size_t kCapacity = 64;

  LogQueue(Fallback fallback, Clock::duration patience)
      : fallback_(fallback), patience_(patience) {}

  void open(MayWait may_wait);
  void close();

  // A thread that may wait returns once the line is out, since the process may die next.
  void put(std::string line);
  // Gives the fallback the lines that the listener has left for too long, or all of them.
  void spill_overdue();
  void spill();

  // For the listener. It calls done() when it has dealt with what it took.
  bool wait_for_line(Clock::duration limit);
  std::optional<std::string> take();
  void done();

 private:
  struct Line {
    std::string text;
    std::uint64_t number;
    Clock::time_point due;
  };

  void spill_due_by(Clock::time_point time);

  Fallback fallback_;
  Clock::duration patience_;
  std::mutex mutex_;
  std::condition_variable changed_;
  MayWait may_wait_ = nullptr;  // null while nobody listens
  std::deque<Line> lines_;
  std::uint64_t last_put_ = 0;
  std::uint64_t last_taken_ = 0;
  std::uint64_t last_done_ = 0;
};

// The queue that say() uses from now on. Its fallback is stderr.
LogQueue& log_queue();
// Called now and then, for lines whose thread could not wait.
void say_overdue_lines();

}  // namespace contprof
