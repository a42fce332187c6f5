// FrameRules, which are read from .eh_frame, say how to find the caller's registers from one place
// in a function. The terms are those of DWARF 5, section 6.4. The CFA is the caller's stack
// pointer.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "recorder/sources/native_stacks/machine.h"

namespace contprof::native_stacks {

struct RegisterRule {
  enum Kind : std::uint8_t {
    kUnchanged,
    kUndefined,
    kAtOffset,  // from the CFA
    kIsOffset,
    kInRegister,
    kAtExpression,
    kIsExpression,
  };

  Kind kind = kUnchanged;
  Word operand = 0;
  std::string expression{};
};

struct FrameRules {
  Word function = 0;
  Word function_size = 0;
  bool is_signal_frame = false;
  Word cfa_register = 0;
  Word cfa_register_set_at = 0;
  Word cfa_offset = 0;
  std::string cfa_expression;  // if there is one, it replaces the register and offset
  std::array<RegisterRule, std::tuple_size_v<Registers>> registers;
};

// Nothing if the module has no rules for `pc`, or any that are not understood.
std::optional<FrameRules> find_frame_rules(const Module& module, Word pc);

}  // namespace contprof::native_stacks
