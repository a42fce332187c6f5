#include "recorder/sources/native_stacks/module.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace contprof::native_stacks {

Module::Module(const TargetProcess& process, Mapping mapping)
    : process_(process), mapping_(std::move(mapping)), bias_(mapping_.start - mapping_.offset) {
  constexpr std::size_t kMaxSegments = 256;
  if (mapping_.header_at == 0) return;
  open_file();
  if (!read_header_bytes(0, &header_, sizeof header_) ||
      std::memcmp(header_.e_ident, ELFMAG, SELFMAG) != 0 ||
      header_.e_ident[EI_CLASS] != ELFCLASS64 || header_.e_phnum > kMaxSegments) {
    header_ = {};
    return;
  }
  segments_.resize(header_.e_phnum);
  if (!read_header_bytes(header_.e_phoff, segments_.data(), segments_.size() * sizeof(Elf64_Phdr)))
    segments_.clear();
  const auto code = std::find_if(segments_.begin(), segments_.end(), [this](const auto& segment) {
    return segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0 &&
           mapping_.offset < segment.p_offset + segment.p_filesz &&
           segment.p_offset < mapping_.offset + (mapping_.end - mapping_.start);
  });
  if (code == segments_.end()) {
    header_ = {};
    segments_.clear();
    return;
  }
  bias_ += code->p_offset - code->p_vaddr;
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_GNU_EH_FRAME) unwind_index_at_ = bias_ + segment.p_vaddr;
  }
}

void Module::open_file() {
  if (!path().starts_with('/')) return;
  // Inode numbers differ across an overlay, so compare the headers, which include the build id.
  using Start = std::array<char, 1024>;
  Start loaded{};
  if (!process_.read(mapping_.header_at, loaded.data(), loaded.size())) return;
  for (const std::string& name :
       {process_.folder() + "/root" + path(), process_.folder() + "/exe"}) {
    struct stat status {};
    if (stat(name.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    file_ = FileDescriptor(::open(name.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    Start stored{};
    if (file_ && read_file(0, stored.data(), stored.size()) != 0 && stored == loaded) return;
    file_.close();
  }
}

bool Module::read_header_bytes(Word offset, void* to, std::size_t size) const {
  return file_ ? read_file(offset, to, size) == size
               : process_.read(mapping_.header_at + offset, to, size);
}

std::size_t Module::read_file(Word offset, void* to, std::size_t size) const {
  if (path() == "[vdso]") return process_.read_some(mapping_.start + offset, to, size);
  return static_cast<std::size_t>(
      std::max<ssize_t>(0, pread(file_.get(), to, size, static_cast<off_t>(offset))));
}

bool Module::read(Word address, void* to, std::size_t size) const {
  if (!file_) return process_.read(address, to, size);
  for (const Elf64_Phdr& segment : segments_) {
    const Word offset = address - bias_ - segment.p_vaddr;
    if (segment.p_type == PT_LOAD && offset < segment.p_filesz) {
      return read_file(segment.p_offset + offset, to, size) == size;
    }
  }
  return false;
}

std::vector<Elf64_Shdr> Module::sections() const {
  std::vector<Elf64_Shdr> sections(header_.e_shnum);
  const std::size_t size = sections.size() * sizeof(Elf64_Shdr);
  if (size != 0 && read_file(header_.e_shoff, sections.data(), size) != size) sections.clear();
  return sections;
}

// A line is "START-END PERMISSIONS OFFSET DEVICE INODE PATH".
Modules::Modules(const TargetProcess& process) : process_(process) {
  const std::string maps = read_proc_file(process.folder() + "/maps");
  std::string_view header_path;
  Word header_at = 0;
  for (std::string_view rest = maps; !rest.empty();) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    const std::string_view range = take_word(line);
    const bool is_code = take_word(line).find('x') != std::string_view::npos;
    const Word start = parse_hex(range);
    const Word offset = parse_hex(take_word(line));
    take_word(line);
    take_word(line);
    if (offset == 0 && !line.empty()) {
      header_path = line;
      header_at = start;
    }
    if (!is_code) continue;
    entries_.push_back({{start, parse_hex(range.substr(range.find('-') + 1)), offset,
                         !line.empty() && line == header_path ? header_at : 0, std::string(line)},
                        std::nullopt});
  }
}

const Module* Modules::find(Word address) {
  const auto entry = std::partition_point(entries_.begin(), entries_.end(), [address](auto& each) {
    return each.mapping.end <= address;
  });
  if (entry == entries_.end() || address < entry->mapping.start) return nullptr;
  if (!entry->module) entry->module.emplace(process_, entry->mapping);
  return &*entry->module;
}

}  // namespace contprof::native_stacks
