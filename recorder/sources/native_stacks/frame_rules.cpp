#include "recorder/sources/native_stacks/frame_rules.h"

#include <vector>

#include "recorder/sources/native_stacks/dwarf_bytes.h"

namespace contprof::native_stacks {
namespace {

// The address of the last FDE that starts at or before `pc`, or 0.
Word search_index(const Module& module, Word pc) {
  // Version 1, then the encodings that every linker uses. Entries are relative to the index.
  constexpr std::array<std::uint8_t, 4> kUsualStart{1, 0x1b, 0x03, 0x3b};
  struct {
    std::array<std::uint8_t, 4> start;
    std::int32_t eh_frame;
    std::uint32_t count;
  } header{};
  struct {
    std::int32_t function;
    std::int32_t fde;
  } entry{};
  const Word index = module.unwind_index_at();
  if (index == 0 || !module.read(index, &header, sizeof header) || header.start != kUsualStart)
    return 0;
  Word found = 0;
  for (Word low = 0, high = header.count; low < high;) {
    const Word middle = (low + high) / 2;
    if (!module.read(index + sizeof header + middle * sizeof entry, &entry, sizeof entry)) return 0;
    if (index + entry.function <= pc) {
      found = index + entry.fde;
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return found;
}

// A CIE or FDE without its length. Empty if it cannot be read.
std::string read_entry(const Module& module, Word address) {
  constexpr std::uint32_t kLongest = 64 << 10;
  std::uint32_t size = 0;
  if (!module.read(address, &size, sizeof size) || size > kLongest) return {};
  std::string bytes(size, '\0');
  return module.read(address + sizeof size, bytes.data(), size) ? bytes : std::string();
}

// What a module's functions share.
struct Cie {
  Word code_factor = 0;
  Word data_factor = 0;
  Word pointer_encoding = 0;
  bool has_sized_data = false;
  bool is_signal_frame = false;
  std::string_view program;
};

std::optional<Cie> parse_cie(std::string_view entry) {
  DwarfBytes in(entry);
  if (in.fixed<std::uint32_t>() != 0 || in.byte() > 3) return std::nullopt;
  const std::string_view augmentation = in.text();
  Cie cie;
  cie.code_factor = in.leb();
  cie.data_factor = in.signed_leb();
  if (in.leb() != kProgramCounter) return std::nullopt;
  cie.has_sized_data = augmentation.starts_with('z');
  DwarfBytes data(cie.has_sized_data ? in.block() : "");
  for (const char letter : augmentation) {
    switch (letter) {
      case 'z':
        break;
      case 'R':
        cie.pointer_encoding = data.byte();
        break;
      case 'P':
        data.pointer(data.byte() & 0x0f);
        break;
      case 'L':
        data.byte();
        break;
      case 'S':
        cie.is_signal_frame = true;
        break;
      default:
        return std::nullopt;
    }
  }
  cie.program = in.take(in.size());
  return in.failed() || data.failed() ? std::nullopt : std::optional(cie);
}

// Runs DW_CFA instructions until they have passed `pc`.
class RuleProgram {
 public:
  RuleProgram(const Cie& cie, FrameRules& rules, Word pc)
      : cie_(cie), rules_(rules), pc_(pc), at_(rules.function) {}

  bool run(std::string_view program) {
    DwarfBytes in(program);
    while (!in.empty() && at_ <= pc_) {
      if (!step(in)) return false;
    }
    initial_ = rules_;  // the CIE's program comes first
    return !in.failed();
  }

 private:
  bool step(DwarfBytes& in);
  bool step_register(Word opcode, DwarfBytes& in);
  void advance(Word units) { at_ += units * cie_.code_factor; }
  void set(Word number, RegisterRule rule) {
    if (number < rules_.registers.size()) rules_.registers[number] = std::move(rule);
  }
  void restore(Word number) {
    if (number < rules_.registers.size()) set(number, initial_.registers[number]);
  }
  void set_cfa_register(Word number) {
    rules_.cfa_register = number;
    rules_.cfa_register_set_at = at_;
    rules_.cfa_expression.clear();
  }

  const Cie& cie_;
  FrameRules& rules_;
  Word pc_;
  Word at_;
  FrameRules initial_;
  std::vector<FrameRules> remembered_;
};

bool RuleProgram::step(DwarfBytes& in) {
  constexpr std::size_t kMaxRemembered = 16;
  const Word opcode = in.byte();
  const Word low = opcode & 0x3f;
  switch (opcode >= 0x40 ? opcode - low : opcode) {
    case 0x00:
      break;
    case 0x40:
      advance(low);
      break;
    case 0x02:
      advance(in.byte());
      break;
    case 0x03:
      advance(in.fixed<std::uint16_t>());
      break;
    case 0x04:
      advance(in.fixed<std::uint32_t>());
      break;
    case 0x80:
      set(low, {RegisterRule::kAtOffset, in.leb() * cie_.data_factor});
      break;
    case 0xc0:
      restore(low);
      break;
    case 0x0a:  // remember_state
      remembered_.push_back(rules_);
      return remembered_.size() <= kMaxRemembered;
    case 0x0b:  // restore_state
      if (remembered_.empty()) return false;
      rules_ = std::move(remembered_.back());
      remembered_.pop_back();
      break;
    case 0x0c:  // def_cfa
    case 0x12:  // def_cfa_sf
      set_cfa_register(in.leb());
      rules_.cfa_offset = opcode == 0x0c ? in.leb() : in.signed_leb() * cie_.data_factor;
      break;
    case 0x0d:
      set_cfa_register(in.leb());
      break;
    case 0x0e:
      rules_.cfa_offset = in.leb();
      break;
    case 0x13:
      rules_.cfa_offset = in.signed_leb() * cie_.data_factor;
      break;
    case 0x0f:
      rules_.cfa_expression = in.block();
      break;
    case 0x2e:
      in.leb();
      break;  // GNU_args_size
    default:
      return step_register(opcode, in);
  }
  return true;
}

bool RuleProgram::step_register(Word opcode, DwarfBytes& in) {
  const Word number = in.leb();
  switch (opcode) {
    case 0x05:
      set(number, {RegisterRule::kAtOffset, in.leb() * cie_.data_factor});
      break;
    case 0x06:
      restore(number);
      break;
    case 0x07:
      set(number, {RegisterRule::kUndefined});
      break;
    case 0x08:
      set(number, {RegisterRule::kInRegister, number});
      break;
    case 0x09:
      set(number, {RegisterRule::kInRegister, in.leb()});
      break;
    case 0x10:
      set(number, {RegisterRule::kAtExpression, 0, std::string(in.block())});
      break;
    case 0x11:
      set(number, {RegisterRule::kAtOffset, in.signed_leb() * cie_.data_factor});
      break;
    case 0x14:
      set(number, {RegisterRule::kIsOffset, in.leb() * cie_.data_factor});
      break;
    case 0x15:
      set(number, {RegisterRule::kIsOffset, in.signed_leb() * cie_.data_factor});
      break;
    case 0x16:
      set(number, {RegisterRule::kIsExpression, 0, std::string(in.block())});
      break;
    default:
      return false;
  }
  return true;
}

}  // namespace

std::optional<FrameRules> find_frame_rules(const Module& module, Word pc) {
  const Word fde_at = kCanUnwind ? search_index(module, pc) : 0;
  if (fde_at == 0) return std::nullopt;
  const std::string fde_bytes = read_entry(module, fde_at);
  const Word body_at = fde_at + sizeof(std::uint32_t);
  DwarfBytes fde(fde_bytes, body_at);
  const std::string cie_bytes = read_entry(module, body_at - fde.fixed<std::uint32_t>());
  const std::optional<Cie> cie = parse_cie(cie_bytes);
  if (!cie) return std::nullopt;

  FrameRules rules;
  rules.is_signal_frame = cie->is_signal_frame;
  rules.function = fde.pointer(cie->pointer_encoding);
  rules.function_size = fde.pointer(cie->pointer_encoding & 0x0f);
  if (cie->has_sized_data) fde.block();
  if (fde.failed() || pc - rules.function >= rules.function_size) return std::nullopt;
  RuleProgram program(*cie, rules, pc);
  if (!program.run(cie->program) || !program.run(fde.take(fde.size()))) return std::nullopt;
  return rules;
}

}  // namespace contprof::native_stacks
