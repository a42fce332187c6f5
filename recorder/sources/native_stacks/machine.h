// This is all of the unwinder that depends on the processor. Only x86-64 is unwound: elsewhere a
// stack is its innermost frame, marked as cut.
#pragma once

#include <ucontext.h>

#include <array>
#include <optional>

#include "recorder/sources/native_stacks/module.h"

namespace contprof::native_stacks {

#if defined(__x86_64__)
inline constexpr bool kCanUnwind = true;
#else
inline constexpr bool kCanUnwind = false;
#endif

// By DWARF's numbers for x86-64.
inline constexpr Word kFramePointer = 6;
inline constexpr Word kStackPointer = 7;
inline constexpr Word kProgramCounter = 16;
using Registers = std::array<std::optional<Word>, kProgramCounter + 1>;

// Below the stack pointer, yet in use.
inline constexpr Word kRedZone = 128;

constexpr bool survives_calls(Word number) {
  return number == 3 || number == kFramePointer || (number >= 12 && number <= 15);
}

// These two are safe in a signal handler.
Registers registers_of(const ucontext_t& context);
// Whether the signal woke the thread in a system call, which then fails or is made again.
bool was_blocked(const ucontext_t& context);

struct FrameRules;

// The kernel does not show a blocked thread's frame pointer. This works it out from the
// function's prologue, unless the function moves its stack pointer by amounts that vary.
std::optional<Word> frame_pointer_from_prologue(const Module& module, const FrameRules& rules,
                                                Word pc, Word sp);
bool follows_a_call(const Module& module, Word address);

}  // namespace contprof::native_stacks
