#include "base/log_queue.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "tests/support/support.h"

namespace contprof::test {
namespace {

std::mutex heard_mutex;
std::vector<std::string> heard_lines;

void hear(std::string_view line) {
  const std::lock_guard lock(heard_mutex);
  heard_lines.emplace_back(line);
}

TEST_CASE("log queue: each line leaves once, whoever gets to it first") {
  constexpr int kThreads = 3;
  constexpr int kLines = 300;
  for (const LogQueue::MayWait may_wait : {+[] { return true; }, +[] { return false; }}) {
    heard_lines.clear();
    LogQueue queue(hear, std::chrono::microseconds(50));
    queue.open(may_wait);
    std::atomic<int> speaking{kThreads};
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, thread] {
        for (int line = 0; line < kLines; ++line) queue.put(std::to_string(thread * kLines + line));
        --speaking;
      });
    }
    while (speaking > 0) {
      queue.wait_for_line(std::chrono::milliseconds(1));
      if (const auto line = queue.take()) hear(*line);
      queue.done();
    }
    threads.clear();
    queue.close();
    std::ranges::sort(heard_lines);
    CHECK(heard_lines.size() == kThreads * kLines);
    CHECK(std::ranges::adjacent_find(heard_lines) == heard_lines.end());
  }
}

}  // namespace
}  // namespace contprof::test
