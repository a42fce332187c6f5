// An Unwinder follows a thread's stack from its registers to its first function.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "recorder/sources/native_stacks/frame_rules.h"

namespace contprof::native_stacks {

// A word of the thread's stack, or nothing.
using ReadStack = std::function<std::optional<Word>(Word address)>;

// In place of an address: here the kernel interrupted the thread to run a signal handler.
inline constexpr Word kSignalFrame = ~Word{0};

struct Backtrace {
  // Innermost first. A caller's address lies inside its call instruction.
  std::vector<Word> addresses;
  bool complete = false;
};

class Unwinder {
 public:
  explicit Unwinder(Modules& modules) : modules_(modules) {}

  // Registers may be unknown, but for the stack pointer and the program counter.
  Backtrace unwind(Registers registers, const ReadStack& read);

 private:
  const FrameRules* rules_at(Word pc);
  bool recover_frame_pointer(const FrameRules& rules, Registers& registers, const ReadStack& read);

  Modules& modules_;
  std::unordered_map<Word, std::optional<FrameRules>> rules_;
};

}  // namespace contprof::native_stacks
