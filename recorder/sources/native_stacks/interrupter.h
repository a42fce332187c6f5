// An Interrupter gets the registers and stack of a running thread of this process, by a signal. The
// handler only copies them. The signal is SIGURG, which does nothing if it arrives after we have
// left.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "base/clock.h"
#include "recorder/sources/native_stacks/machine.h"

namespace contprof::native_stacks {

struct StackCopy {
  Registers registers;
  Word stack_at = 0;
  std::span<const char> stack;  // valid until the next copy

  std::optional<Word> read(Word address) const;
};

// The handler is in place while one lives. There is one at a time.
class Interrupter {
 public:
  Interrupter();
  Interrupter(const Interrupter&) = delete;
  Interrupter& operator=(const Interrupter&) = delete;
  ~Interrupter();

  // Nothing if the thread blocks the signal, or has not answered by `deadline`.
  std::optional<StackCopy> copy(const ThreadStatus& thread, Ticks deadline);

 private:
  bool left_one_pending_ = false;
};

}  // namespace contprof::native_stacks
