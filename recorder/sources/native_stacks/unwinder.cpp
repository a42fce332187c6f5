#include "recorder/sources/native_stacks/unwinder.h"

#include "recorder/sources/native_stacks/dwarf_bytes.h"

namespace contprof::native_stacks {
namespace {

constexpr std::size_t kMaxNativeFrames = 256;

std::optional<Word> value_of(const Registers& registers, Word number) {
  return number < registers.size() ? registers[number] : std::nullopt;
}

std::optional<Word> plus(std::optional<Word> value, Word offset) {
  return value ? std::optional(*value + offset) : std::nullopt;
}

std::optional<Word> apply_operator(Word opcode, Word a, Word b) {
  switch (opcode) {
    case 0x1a:
      return a & b;
    case 0x1c:
      return a - b;
    case 0x1e:
      return a * b;
    case 0x22:
      return a + b;
    case 0x24:
      return b < 64 ? a << b : 0;
    case 0x2a:
      return static_cast<std::int64_t>(a) >= static_cast<std::int64_t>(b) ? 1 : 0;
    default:
      return std::nullopt;
  }
}

// Knows the DW_OP operations of signal frames, linkage tables and realigned stacks.
std::optional<Word> evaluate(std::string_view expression, std::vector<Word> stack,
                             const Registers& registers, const ReadStack& read) {
  const auto pop = [&stack] {
    const Word top = stack.back();
    stack.pop_back();
    return top;
  };
  DwarfBytes in(expression);
  while (!in.empty()) {
    const Word opcode = in.byte();
    std::optional<Word> result;
    if (opcode >= 0x30 && opcode < 0x50) {  // lit
      result = opcode - 0x30;
    } else if (opcode >= 0x70 && opcode < 0x90) {  // breg
      result = plus(value_of(registers, opcode - 0x70), in.signed_leb());
    } else if (opcode == 0x06 && !stack.empty()) {  // deref
      result = read(pop());
    } else if (opcode == 0x23 && !stack.empty()) {  // plus_uconst
      result = pop() + in.leb();
    } else if (stack.size() >= 2) {
      const Word right = pop();
      result = apply_operator(opcode, pop(), right);
    }
    if (!result || in.failed()) return std::nullopt;
    stack.push_back(*result);
  }
  return stack.empty() ? std::nullopt : std::optional(stack.back());
}

// All unknown if the CFA is.
Registers callers_registers(const FrameRules& rules, const Registers& own, const ReadStack& read) {
  const std::optional<Word> cfa = rules.cfa_expression.empty()
                                      ? plus(value_of(own, rules.cfa_register), rules.cfa_offset)
                                      : evaluate(rules.cfa_expression, {}, own, read);
  Registers caller;
  if (!cfa) return caller;
  for (Word number = 0; number < caller.size(); ++number) {
    const RegisterRule& rule = rules.registers[number];
    std::optional<Word>& value = caller[number];
    switch (rule.kind) {
      case RegisterRule::kUnchanged:
        if (survives_calls(number)) value = own[number];
        if (number == kStackPointer) value = cfa;
        break;
      case RegisterRule::kUndefined:
        break;
      case RegisterRule::kAtOffset:
        value = read(*cfa + rule.operand);
        break;
      case RegisterRule::kIsOffset:
        value = *cfa + rule.operand;
        break;
      case RegisterRule::kInRegister:
        value = value_of(own, rule.operand);
        break;
      case RegisterRule::kAtExpression:
      case RegisterRule::kIsExpression:
        value = evaluate(rule.expression, {*cfa}, own, read);
        if (value && rule.kind == RegisterRule::kAtExpression) value = read(*value);
        break;
    }
  }
  return caller;
}

// For a thread that has just called an address where there is no code.
FrameRules rules_on_entry() {
  FrameRules rules;
  rules.cfa_register = kStackPointer;
  rules.cfa_offset = sizeof(Word);
  rules.registers[kProgramCounter] = {RegisterRule::kAtOffset, 0 - sizeof(Word)};
  return rules;
}

}  // namespace

const FrameRules* Unwinder::rules_at(Word pc) {
  constexpr std::size_t kMaxKnown = 512;
  if (rules_.size() > kMaxKnown) rules_.clear();
  const auto [known, is_new] = rules_.try_emplace(pc);
  if (const Module* module = is_new ? modules_.find(pc) : nullptr) {
    known->second = find_frame_rules(*module, pc);
  }
  return known->second ? &*known->second : nullptr;
}

bool Unwinder::recover_frame_pointer(const FrameRules& rules, Registers& registers,
                                     const ReadStack& read) {
  const Module* module = modules_.find(rules.function);
  if (module == nullptr) return false;
  const std::optional<Word> pointer = frame_pointer_from_prologue(
      *module, rules, *registers[kProgramCounter], *registers[kStackPointer]);
  if (!pointer) return false;
  registers[kFramePointer] = pointer;
  // Arguments pushed for the call in progress would put the frame further up.
  const Word returns_to = callers_registers(rules, registers, read)[kProgramCounter].value_or(0);
  const Module* caller = modules_.find(returns_to);
  if (caller == nullptr) return false;
  if (follows_a_call(*caller, returns_to)) return true;
  const std::optional<FrameRules> trampoline = find_frame_rules(*caller, returns_to - 1);
  return trampoline && trampoline->is_signal_frame;
}

Backtrace Unwinder::unwind(Registers registers, const ReadStack& read) {
  const FrameRules on_entry = rules_on_entry();
  Backtrace trace;
  std::optional<std::size_t> certain;  // frames found before a frame pointer was worked out
  bool interrupted = true;             // the program counter is not a return address
  while (registers[kProgramCounter] && registers[kStackPointer]) {
    if (trace.addresses.size() == kMaxNativeFrames) return trace;
    const Word pc = *registers[kProgramCounter] - (interrupted ? 0 : 1);
    const bool is_code = modules_.find(pc) != nullptr;
    if (!is_code && !interrupted) break;
    const bool jumped_wild = !is_code && !trace.addresses.empty();
    trace.addresses.push_back(pc);
    const FrameRules* rules = jumped_wild ? &on_entry : rules_at(pc);
    if (rules == nullptr) break;
    if (rules->registers[kProgramCounter].kind == RegisterRule::kUndefined) {
      trace.complete = true;
      return trace;
    }
    if (rules->cfa_register == kFramePointer && !registers[kFramePointer]) {
      certain = certain.value_or(trace.addresses.size());
      if (!recover_frame_pointer(*rules, registers, read)) break;
    }
    if (jumped_wild) certain = certain.value_or(trace.addresses.size());
    const Registers caller = callers_registers(*rules, registers, read);
    // A handler may have run on a stack of its own. Otherwise callers lie further up.
    if (!rules->is_signal_frame && caller[kStackPointer] < registers[kStackPointer]) break;
    if (rules->is_signal_frame) trace.addresses.back() = kSignalFrame;
    interrupted = rules->is_signal_frame;
    registers = caller;
  }
  // What was worked out counts only if it led on to the thread's first function.
  if (certain) trace.addresses.resize(*certain);
  return trace;
}

}  // namespace contprof::native_stacks
