#include "recorder/sources/native_stacks/symbols.h"

#include <cxxabi.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <span>

#include "base/text.h"
#include "recorder/sources/native_stacks/unwinder.h"

namespace contprof::native_stacks {
namespace {

struct Wanted {
  Word address;  // in the file
  NativeFrame* frame;
  std::string symbol{};
};

// "f<g<int>>(int)" at depth 1 is "f<g<...>>(int)".
std::string without_nested(std::string_view name, int depth) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)";
  std::string kept;
  int level = 0;
  for (std::size_t i = 0; i < name.size(); ++i) {
    const char letter = name[i];
    if (name.substr(i).starts_with(kAnonymous)) {
      i += kAnonymous.size() - 1;
      if (level <= depth) kept += kAnonymous;
      continue;
    }
    const bool is_operator =
        name.substr(0, i).ends_with("operator") || name.substr(0, i + 1).ends_with("operator<<");
    if ((letter == '>' || letter == ')') && level > 0 && level-- == depth + 1 &&
        name[i - 1] != '(') {
      kept += "...";
    }
    if (level <= depth) kept += letter;
    if (letter == '(' || (letter == '<' && !is_operator)) ++level;
  }
  return kept;
}

std::string symbol_text(const Module& module, const Elf64_Shdr& strings, Word offset) {
  constexpr Word kLongest = 2048;
  if (offset >= strings.sh_size) return {};
  std::string text(std::min(kLongest, strings.sh_size - offset), '\0');
  text.resize(module.read_file(strings.sh_offset + offset, text.data(), text.size()));
  return text.substr(0, text.find_first_of(std::string_view("@\0", 2)));
}

void search_table(const Module& module, const Elf64_Shdr& table, const Elf64_Shdr& strings,
                  std::vector<Wanted>& wanted) {
  constexpr Word kLargestTable = Word{256} << 20;
  std::vector<Elf64_Sym> batch(2048);
  const Word batch_bytes = batch.size() * sizeof(Elf64_Sym);
  for (Word done = 0; done < std::min(table.sh_size, kLargestTable); done += batch_bytes) {
    const std::size_t size = module.read_file(table.sh_offset + done, batch.data(),
                                              std::min(batch_bytes, table.sh_size - done));
    if (size == 0) return;
    for (const Elf64_Sym& symbol : std::span(batch).first(size / sizeof(Elf64_Sym))) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) continue;
      auto each = std::partition_point(wanted.begin(), wanted.end(), [&](const Wanted& one) {
        return one.address < symbol.st_value;
      });
      for (; each != wanted.end() && each->address - symbol.st_value < symbol.st_size; ++each) {
        // Of aliases the shortest is as a rule the public one: "read", not "__libc_read".
        std::string name = symbol_text(module, strings, symbol.st_name);
        if (each->symbol.empty() || (!name.empty() && name.size() < each->symbol.size()))
          each->symbol = std::move(name);
      }
    }
  }
}

void name_module_frames(const Module& module, std::vector<Wanted>& wanted) {
  const std::vector<Elf64_Shdr> sections = module.sections();
  for (const Elf64_Shdr& table : sections) {
    if ((table.sh_type == SHT_SYMTAB || table.sh_type == SHT_DYNSYM) &&
        table.sh_link < sections.size()) {
      search_table(module, table, sections[table.sh_link], wanted);
    }
  }
  const std::string path = module.path().empty() ? "[generated code]" : module.path();
  for (const Wanted& each : wanted) {
    *each.frame = {each.symbol.empty() ? fmt::format("{}+{:#x}", base_name(path), each.address)
                                       : readable_symbol(each.symbol),
                   path};
  }
}

}  // namespace

std::string readable_symbol(const std::string& symbol) {
  constexpr std::size_t kLongest = 160;
  int status = 0;
  const std::unique_ptr<char, decltype(&std::free)> plain(
      symbol.starts_with("_Z") ? abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, &status)
                               : nullptr,
      std::free);
  std::string name = plain != nullptr ? plain.get() : symbol;
  for (int depth = 2; depth >= 0 && name.size() > kLongest; --depth) {
    name = without_nested(name, depth);
  }
  return std::string(cut_utf8(name, kLongest));
}

void name_frames(Modules& modules, std::map<Word, NativeFrame>& frames) {
  std::map<const Module*, std::vector<Wanted>> by_module;  // each in order of address
  for (auto& [address, frame] : frames) {
    if (const Module* module = modules.find(address)) {
      by_module[module].push_back({address - module->bias(), &frame});
    } else {
      frame.function =
          address == kSignalFrame ? std::string(kSignalFrameName) : fmt::format("{:#x}", address);
    }
  }
  for (auto& [module, wanted] : by_module) name_module_frames(*module, wanted);
}

}  // namespace contprof::native_stacks
