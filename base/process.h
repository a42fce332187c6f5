// These tell what /proc says about processes, and name the signals that processes get.
#pragma once

#include <sys/types.h>

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace contprof {

std::uint32_t this_thread_id();

struct ProcessStatus {
  char state = 0;  // as ps shows it
  pid_t parent = 0;
  std::uint64_t started_at = 0;  // tells apart two that had the same pid
  std::string name{};
  bool is_fork = false;  // it has not called exec
  int wait_status = 0;   // of a zombie
  std::uint64_t minor_faults = 0;
};

// Nothing if there is no such process.
std::optional<ProcessStatus> process_status(pid_t pid);
// The pid that it knows itself by, which differs if it is in a container.
pid_t own_pid_of(pid_t pid);
// It does not block the signal, but sleeps where no handler can run, as on a dead NFS server.
bool main_thread_is_deaf_to(int signal);
// This process's, or 0 if that is unknown.
std::uint64_t pid_namespace();
bool descends_from(pid_t pid, pid_t ancestor);
// A job's default name, which differs for a pid that is used again, or in another container.
std::string job_named_after(pid_t pid);
// Those that hold a flock(). Empty in sandboxes that do not tell.
std::vector<pid_t> lock_holders();

// The number that `text` begins with, or 0.
template <typename T>
T number_in(std::string_view text) {
  T value{};
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}
// The number that follows the first `label`.
std::optional<std::uint64_t> number_after(std::string_view text, std::string_view label,
                                          int base = 10);

// The number on the line that begins with `key`, as in /proc/meminfo, and in bytes if it is in kB.
// 0 if there is none.
std::int64_t field_of(std::string_view text, std::string_view key);

std::string signal_name(int signal);
// Takes "sigusr2", "usr2", "12" or "sigrtmin+3", in lower case. Nothing for a signal that a
// program needs for something else, such as SIGSEGV or SIGTERM.
std::optional<int> spare_signal(std::string_view text);

}  // namespace contprof
