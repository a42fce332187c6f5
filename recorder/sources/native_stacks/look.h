#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "recorder/sources/native_stacks/stacks.h"
#include "recorder/sources/native_stacks/unwinder.h"

namespace contprof::native {

struct LookRequest {
  pid_t pid = 0;  // 0 for this process
  bool running_too = false;
  // Threads that go first, in case not all are reached.
  std::function<bool(std::uint32_t tid)> matters{};
};

struct SeenThread {
  std::uint32_t tid = 0;
  Flags flags = 0;
  std::string args;
  Ticks time = 0;
  std::vector<Word> addresses;  // outermost first
};

struct Look {
  std::vector<SeenThread> threads;
  std::map<Word, NativeFrame> frames;  // by address, as most threads share most of them
  std::uint64_t missed = 0;
  std::string why_missed;
};

Look take_look(const LookRequest& request);

}  // namespace contprof::native
