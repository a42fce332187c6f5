// A TargetProcess gives what the kernel tells of a process. Nothing here can fault, or disturb that
// process.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace contprof::native_stacks {

using Word = std::uint64_t;

struct ThreadStatus {
  std::uint32_t tid = 0;  // in the process's own namespace
  std::string name;
  std::string state;           // such as "sleeping"
  std::uint64_t switches = 0;  // how often it has left a CPU
  std::uint64_t blocked_signals = 0;

  bool has_exited() const { return state == "zombie" || state == "dead"; }
};

// Where a thread entered the kernel.
struct Blocked {
  long syscall = -1;  // none for a page fault, or for a thread that was stopped in its own code
  Word sp = 0;
  Word pc = 0;
  std::array<Word, 6> args{};

  bool operator==(const Blocked&) const = default;
};

class TargetProcess {
 public:
  // 0 for this process.
  explicit TargetProcess(pid_t pid);

  pid_t pid() const { return pid_; }
  const std::string& folder() const { return folder_; }
  // The ids that the next two take.
  std::vector<std::uint32_t> tasks() const;
  // Nothing if the thread has gone.
  std::optional<ThreadStatus> status(std::uint32_t task) const;
  // Nothing if the thread is running. Throws std::system_error if the kernel will not say.
  std::optional<Blocked> blocked(std::uint32_t task) const;

  // How many bytes could be read.
  std::size_t read_some(Word from, void* to, std::size_t size) const;
  bool read(Word from, void* to, std::size_t size) const {
    return read_some(from, to, size) == size;
  }

 private:
  std::string task_file(std::uint32_t task, std::string_view name) const;

  pid_t pid_;
  std::string folder_;
  FileDescriptor memory_;  // only if process_vm_readv fails
};

// It is safe in a signal handler.
std::size_t copy_from_process(pid_t pid, Word from, void* to, std::size_t size);
// The whole of a file in /proc, or about that many bytes of it. Throws std::system_error.
std::string read_proc_file(const std::string& path, std::size_t most_bytes = SIZE_MAX);
// The entries of a folder whose names are numbers, 0 included. Throws std::system_error.
std::vector<std::uint32_t> numbered_entries(const std::string& folder);
// Removes the first word from `text`, and the spaces around it.
std::string_view take_word(std::string_view& text);
Word parse_hex(std::string_view digits);
std::string syscall_name(long number);

}  // namespace contprof::native_stacks
