#pragma once

#include <atomic>
#include <mutex>

#include "base/clock.h"

namespace contprof {

enum class NativeStacks : std::uint8_t { kOff, kBlocked, kAll };

// Takes native stacks while trouble is under way. Asking is instant; taking is not.
class NativeStackCapture {
 public:
  void set_mode(NativeStacks mode) { mode_.store(mode); }
  void ask(Ticks time) { asked_at_.store(time); }
  // Returns once what has been asked for is in the ring, whichever thread took it.
  void serve();

 private:
  std::atomic<NativeStacks> mode_{NativeStacks::kOff};
  std::atomic<Ticks> asked_at_{0};
  std::mutex mutex_;
  Ticks last_ = -kNever;
};

}  // namespace contprof
