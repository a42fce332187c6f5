// Stands in for a libtorch_cpu whose flight recorder is stuck or huge, under torch 2.8's symbol.
#include <unistd.h>

#include <atomic>
#include <string>

#pragma GCC visibility push(default)
extern "C" {
std::atomic<int> is_stuck;
std::atomic<int> finished_bytes;
}

namespace c10d {
std::string dump_fr_trace_json(bool /*with_entries*/, bool only_unfinished) {
  while (is_stuck != 0) usleep(1000);
  const std::string finished(only_unfinished ? 0 : finished_bytes.load(), 'x');
  return R"({"entries":[{"finished":")" + finished + R"("}]})";
}
}  // namespace c10d
