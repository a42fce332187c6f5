#include "recorder/sources/native_stacks/machine.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "recorder/sources/native_stacks/dwarf_bytes.h"
#include "recorder/sources/native_stacks/frame_rules.h"

namespace contprof::native_stacks {
namespace {

// Matches bytes, not instructions, so it errs only towards yes.
bool may_move_stack_freely(std::string_view code) {
  for (std::size_t i = 0; i + 2 < code.size(); ++i) {
    const auto at = [&](std::size_t offset) { return static_cast<std::uint8_t>(code[i + offset]); };
    if ((at(0) & 0xfb) != 0x48) continue;
    const bool subtracts_or_moves = (at(1) == 0x29 || at(1) == 0x89) && (at(2) & 0xc7) == 0xc4;
    const bool aligns = (at(1) == 0x81 || at(1) == 0x83) && at(2) == 0xe4;
    // A large frame is made in steps of a page: sub $0x1000,%rsp.
    const bool probes = code.substr(i + 1, 6) == std::string_view("\x81\xec\x00\x10\x00\x00", 6);
    if (subtracts_or_moves || aligns || probes) return true;
  }
  return false;
}

// The N of the first "sub $N,%rsp".
Word bytes_for_locals(std::string_view prologue) {
  const std::size_t small = prologue.find("\x48\x83\xec");
  const std::size_t large = prologue.find("\x48\x81\xec");
  if (small < large) return DwarfBytes(prologue.substr(small + 3)).byte();
  if (large < small) return DwarfBytes(prologue.substr(large + 3)).fixed<std::uint32_t>();
  return prologue.find("\x48\x83\xc4\x80") != std::string_view::npos ? 128 : 0;  // add $-128,%rsp
}

}  // namespace

Registers registers_of([[maybe_unused]] const ucontext_t& context) {
  Registers registers;
#if defined(__x86_64__)
  constexpr std::array kOrder{REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                              REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                              REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
  for (std::size_t i = 0; i < kOrder.size(); ++i) {
    registers[i] = static_cast<Word>(context.uc_mcontext.gregs[kOrder[i]]);
  }
#elif defined(__aarch64__)
  registers[kStackPointer] = context.uc_mcontext.sp;
  registers[kProgramCounter] = context.uc_mcontext.pc;
#endif
  return registers;
}

bool was_blocked(const ucontext_t& context) {
#if defined(__x86_64__)
  const auto result = static_cast<long>(context.uc_mcontext.gregs[REG_RAX]);
  constexpr std::array<std::uint8_t, 2> kSystemCall{0x0f, 0x05};
#else
  const auto result = static_cast<long>(context.uc_mcontext.regs[0]);
  constexpr std::array<std::uint8_t, 4> kSystemCall{0x01, 0x00, 0x00, 0xd4};
#endif
  auto next = kSystemCall;
  const Word pc = registers_of(context)[kProgramCounter].value_or(0);
  return result == -EINTR ||
         (copy_from_process(getpid(), pc, next.data(), next.size()) == next.size() &&
          next == kSystemCall);
}

std::optional<Word> frame_pointer_from_prologue(const Module& module, const FrameRules& rules,
                                                Word pc, Word sp) {
  constexpr Word kLongestFunction = 64 << 10;
  constexpr Word kLongestPrologue = 80;
  constexpr std::string_view kSetsFramePointer = "\x48\x89\xe5";  // mov %rsp,%rbp
  const Word set_at = rules.cfa_register_set_at;
  if (rules.function_size > kLongestFunction || set_at > pc ||
      set_at < rules.function + kSetsFramePointer.size()) {
    return std::nullopt;
  }
  std::string code(rules.function_size, '\0');
  if (!module.read(rules.function, code.data(), code.size())) return std::nullopt;
  const std::string_view before = std::string_view(code).substr(0, set_at - rules.function);
  const std::string_view after = std::string_view(code).substr(before.size());
  if (!before.ends_with(kSetsFramePointer) || may_move_stack_freely(after)) return std::nullopt;

  Word pushed = rules.cfa_offset;
  for (const RegisterRule& rule : rules.registers) {
    if (rule.kind == RegisterRule::kAtOffset) pushed = std::max(pushed, 0 - rule.operand);
  }
  const Word locals = bytes_for_locals(after.substr(0, std::min(kLongestPrologue, pc - set_at)));
  const Word frame_end = (sp + locals + pushed + 15) / 16 * 16;
  return frame_end - rules.cfa_offset;
}

bool follows_a_call(const Module& module, Word address) {
  std::array<std::uint8_t, 7> code{};
  if (!module.read(address - code.size(), code.data(), code.size())) return false;
  const auto back = [&code](std::size_t count) { return code[code.size() - count]; };
  constexpr std::array<std::size_t, 5> kIndirectLengths{2, 3, 4, 6, 7};
  return back(5) == 0xe8 ||
         std::any_of(kIndirectLengths.begin(), kIndirectLengths.end(), [&](std::size_t length) {
           return back(length) == 0xff && (back(length - 1) & 0x38) == 0x10;
         });
}

}  // namespace contprof::native_stacks
