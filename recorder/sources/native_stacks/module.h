// A Module is a loaded ELF file. It is read from disk where that still holds the same file, because
// reading its tables from memory would make them resident in the process.
#pragma once

#include <elf.h>

#include <optional>
#include <string>
#include <vector>

#include "recorder/sources/native_stacks/process.h"

namespace contprof::native_stacks {

// A Mapping is a range of executable memory.
struct Mapping {
  Word start = 0;
  Word end = 0;
  Word offset = 0;     // in the file
  Word header_at = 0;  // where the start of the file is mapped, or 0
  std::string path;
};

class Module {
 public:
  Module(const TargetProcess& process, Mapping mapping);

  const std::string& path() const { return mapping_.path; }
  // Addresses in the process less those in the file.
  Word bias() const { return bias_; }
  // Of .eh_frame_hdr, or 0.
  Word unwind_index_at() const { return unwind_index_at_; }
  std::vector<Elf64_Shdr> sections() const;

  // Constant bytes, by their address in the process.
  bool read(Word address, void* to, std::size_t size) const;
  // How many bytes could be read.
  std::size_t read_file(Word offset, void* to, std::size_t size) const;

 private:
  void open_file();
  bool read_header_bytes(Word offset, void* to, std::size_t size) const;

  const TargetProcess& process_;
  Mapping mapping_;
  FileDescriptor file_;
  Elf64_Ehdr header_{};
  std::vector<Elf64_Phdr> segments_;
  Word bias_ = 0;
  Word unwind_index_at_ = 0;
};

// Finds modules without the dynamic loader, whose lock a hung thread may hold.
class Modules {
 public:
  explicit Modules(const TargetProcess& process);

  // Null unless `address` is executable.
  const Module* find(Word address);

 private:
  struct Entry {
    Mapping mapping;
    std::optional<Module> module;  // opened at first use
  };

  const TargetProcess& process_;
  std::vector<Entry> entries_;  // by address
};

}  // namespace contprof::native_stacks
