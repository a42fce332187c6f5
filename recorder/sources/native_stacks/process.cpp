#include "recorder/sources/native_stacks/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <memory>
#include <system_error>

#include "base/process.h"

namespace contprof::native_stacks {
namespace {

// The value in "\nKey:\tvalue\n".
std::string_view status_field(std::string_view status, std::string_view key) {
  const std::size_t at = status.find(key);
  if (at == std::string_view::npos) return {};
  status.remove_prefix(at + key.size());
  return status.substr(0, status.find('\n'));
}

}  // namespace

std::string read_proc_file(const std::string& path, std::size_t most_bytes) {
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw_errno(path);
  std::string text;
  std::array<char, 4096> buffer{};
  for (;;) {
    const ssize_t size = ::read(file.get(), buffer.data(), buffer.size());
    if (size == 0 || text.size() >= most_bytes) return text;
    if (size > 0) text.append(buffer.data(), static_cast<std::size_t>(size));
    if (size < 0 && errno != EINTR) throw_errno(path);
  }
}

std::vector<std::uint32_t> numbered_entries(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (listing == nullptr) throw_errno(folder);
  std::vector<std::uint32_t> numbers;
  while (const dirent* entry = readdir(listing.get())) {
    if (const auto number = number_after(entry->d_name, "")) numbers.push_back(*number);
  }
  return numbers;
}

std::string_view take_word(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find_first_of(" \n"));
  text.remove_prefix(std::min(text.find_first_not_of(" \n", word.size()), text.size()));
  return word;
}

Word parse_hex(std::string_view digits) {
  if (digits.starts_with("0x")) digits.remove_prefix(2);
  Word value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
  return value;
}

std::size_t copy_from_process(pid_t pid, Word from, void* to, std::size_t size) {
  const iovec local{to, size};
  const iovec remote{reinterpret_cast<void*>(from), size};  // NOLINT(performance-no-int-to-ptr)
  return static_cast<std::size_t>(
      std::max(0L, syscall(SYS_process_vm_readv, pid, &local, 1UL, &remote, 1UL, 0UL)));
}

TargetProcess::TargetProcess(pid_t pid)
    : pid_(pid != 0 ? pid : getpid()),
      folder_(pid != 0 ? "/proc/" + std::to_string(pid) : "/proc/self") {
  // Some sandboxes lack the system call. Where it works, address 0 is a fault.
  char byte = 0;
  if (copy_from_process(pid_, 0, &byte, 1) == 0 && errno != EFAULT) {
    memory_ = FileDescriptor(::open((folder_ + "/mem").c_str(), O_RDONLY | O_CLOEXEC));
  }
}

std::string TargetProcess::task_file(std::uint32_t task, std::string_view name) const {
  return (folder_ + "/task/" + std::to_string(task) + "/").append(name);
}

std::vector<std::uint32_t> TargetProcess::tasks() const {
  return numbered_entries(folder_ + "/task");
}

std::optional<ThreadStatus> TargetProcess::status(std::uint32_t task) const {
  std::string text;
  try {
    text = read_proc_file(task_file(task, "status"));
  } catch (const std::system_error& error) {
    if (error.code().value() == ENOENT || error.code().value() == ESRCH) return std::nullopt;
    throw;
  }
  const std::string_view ids = status_field(text, "\nNSpid:");
  std::string_view state = status_field(text, "\nState:\t");
  state = state.substr(state.find('(') + 1);
  return ThreadStatus{
      .tid = ids.empty() ? task : number_in<std::uint32_t>(ids.substr(ids.rfind('\t') + 1)),
      .name = std::string(status_field(text, "Name:\t")),
      .state = std::string(state.substr(0, state.find(')'))),
      .switches = number_in<Word>(status_field(text, "\nvoluntary_ctxt_switches:\t")) +
                  number_in<Word>(status_field(text, "\nnonvoluntary_ctxt_switches:\t")),
      .blocked_signals = parse_hex(status_field(text, "\nSigBlk:\t"))};
}

// The file has "running", "-1 SP PC", or the call's number, six arguments, SP and PC.
std::optional<Blocked> TargetProcess::blocked(std::uint32_t task) const {
  const std::string text = read_proc_file(task_file(task, "syscall"));
  std::string_view rest = text;
  const std::string_view first = take_word(rest);
  if (first == "running") return std::nullopt;
  Blocked blocked{number_in<long>(first)};
  for (Word& arg : blocked.args) arg = blocked.syscall >= 0 ? parse_hex(take_word(rest)) : 0;
  while (!rest.empty()) blocked.sp = std::exchange(blocked.pc, parse_hex(take_word(rest)));
  return blocked;
}

std::size_t TargetProcess::read_some(Word from, void* to, std::size_t size) const {
  if (!memory_) return copy_from_process(pid_, from, to, size);
  return static_cast<std::size_t>(
      std::max<ssize_t>(0, pread(memory_.get(), to, size, static_cast<off_t>(from))));
}

std::string syscall_name(long number) {
  // Those that threads wait in.
#define CALL(name) \
  { SYS_##name, #name }
  // clang-format off
  static constexpr std::pair<long, std::string_view> kCalls[] = {
      CALL(accept), CALL(accept4), CALL(clock_nanosleep), CALL(clone), CALL(close), CALL(connect),
      CALL(epoll_pwait), CALL(fallocate), CALL(fcntl), CALL(fdatasync), CALL(flock), CALL(fsync),
      CALL(futex), CALL(getdents64), CALL(io_getevents), CALL(io_uring_enter), CALL(ioctl),
      CALL(madvise), CALL(mmap), CALL(msgrcv), CALL(msync), CALL(munmap), CALL(nanosleep),
      CALL(newfstatat), CALL(openat), CALL(ppoll), CALL(pread64), CALL(pselect6), CALL(pwrite64),
      CALL(read), CALL(readv), CALL(recvfrom), CALL(recvmsg), CALL(restart_syscall),
      CALL(rt_sigsuspend), CALL(rt_sigtimedwait), CALL(sched_yield), CALL(semtimedop),
      CALL(sendfile), CALL(sendmsg), CALL(sendto), CALL(statx), CALL(wait4), CALL(waitid),
      CALL(write), CALL(writev),
#if defined(__x86_64__)
      CALL(epoll_wait), CALL(pause), CALL(poll), CALL(select), CALL(vfork),
#endif
  };
  // clang-format on
#undef CALL
  for (const auto& [known, name] : kCalls) {
    if (known == number) return std::string(name);
  }
  return "syscall " + std::to_string(number);
}

}  // namespace contprof::native_stacks
