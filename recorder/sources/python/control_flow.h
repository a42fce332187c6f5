// These find loops and exception handlers in a function's bytecode.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace contprof {

// What one opcode does. The interpreter describes its own, in _bytecode.py.
struct Opcode {
  static constexpr std::uint8_t kJumps = 1;
  static constexpr std::uint8_t kBackward = 2;
  static constexpr std::uint8_t kAbsolute = 4;
  static constexpr std::uint8_t kStops = 8;  // it never goes on to the next instruction
  static constexpr std::uint8_t kExtends = 16;
  static constexpr std::uint8_t kIterates = 32;  // it jumps to the end of its `for`
  static constexpr std::uint8_t kCatches = 64;   // it jumps only on an exception
  static constexpr std::uint8_t kUnknown = 128;

  std::uint8_t flags;
  std::uint8_t caches;
};
using Opcodes = std::array<Opcode, 256>;

// A Handler is an entry of an exception table, which code has from 3.11. Positions count two bytes.
struct Handler {
  std::size_t start;
  std::size_t end;
  std::size_t target;
  std::size_t depth;  // how many of the frame's values are in use all through it
};
std::vector<Handler> handlers_in(std::string_view exception_table);

// By position, in units of two bytes: whether it lies in a loop with `position`, nested loops
// counting as one. Empty if that is in no loop, or the code cannot be understood.
std::vector<bool> loop_around(std::int64_t position, std::string_view code,
                              std::string_view exception_table, const Opcodes& opcodes);

}  // namespace contprof
