#include "base/process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "base/file.h"

namespace contprof {
namespace {

std::vector<std::string_view> words_of(std::string_view line) {
  std::vector<std::string_view> words;
  for (std::size_t at = 0; (at = line.find_first_not_of(" \t", at)) != std::string_view::npos;) {
    const std::size_t end = std::min(line.find_first_of(" \t", at), line.size());
    words.push_back(line.substr(at, end - at));
    at = end;
  }
  return words;
}

template <typename Visit>
void for_each_line_of(const std::string& path, Visit visit) {
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = ::read(file.get(), buffer.data(), buffer.size())) > 0;) {
    text.append(buffer.data(), static_cast<std::size_t>(size));
    for (std::size_t end = 0; (end = text.find('\n')) != std::string::npos;) {
      visit(words_of(std::string_view(text).substr(0, end)));
      text.erase(0, end + 1);
    }
  }
}

std::vector<std::pair<int, std::string>> spare_signals() {
  std::vector<std::pair<int, std::string>> signals{
      {SIGUSR1, "USR1"},   {SIGUSR2, "USR2"},   {SIGHUP, "HUP"},   {SIGQUIT, "QUIT"},
      {SIGURG, "URG"},     {SIGWINCH, "WINCH"}, {SIGPROF, "PROF"}, {SIGPWR, "PWR"},
      {SIGRTMIN, "RTMIN"}, {SIGRTMAX, "RTMAX"}};
  for (int offset = 0; SIGRTMIN + offset <= SIGRTMAX; ++offset) {
    signals.emplace_back(SIGRTMIN + offset, "RTMIN+" + std::to_string(offset));
  }
  return signals;
}

}  // namespace

std::optional<ProcessStatus> process_status(pid_t pid) {
  const std::string stat = read_small_file("/proc/" + std::to_string(pid) + "/stat");
  const std::size_t name_end = stat.rfind(')');
  if (name_end == std::string::npos) return std::nullopt;
  constexpr std::size_t kStartTime = 19;
  const auto fields = words_of(std::string_view(stat).substr(name_end + 1));
  if (fields.size() <= kStartTime) return std::nullopt;
  // One that is being killed lets go of its locks well before it becomes a zombie.
  constexpr std::uint64_t kExitingFlag = 4;
  constexpr std::uint64_t kForkedFlag = 0x40;
  constexpr std::size_t kExitCode = 49;
  const auto flags = number_in<std::uint64_t>(fields[6]);
  const std::size_t name_start = stat.find('(') + 1;
  return ProcessStatus{(flags & kExitingFlag) != 0 ? 'Z' : fields[0][0],
                       number_in<pid_t>(fields[1]),
                       number_in<std::uint64_t>(fields[kStartTime]),
                       stat.substr(name_start, name_end - name_start),
                       (flags & kForkedFlag) != 0,
                       fields.size() > kExitCode ? number_in<int>(fields[kExitCode]) : 0,
                       number_in<std::uint64_t>(fields[7])};
}

pid_t own_pid_of(pid_t pid) {
  pid_t own = pid;
  for_each_line_of("/proc/" + std::to_string(pid) + "/status", [&own](const auto& words) {
    if (words.size() > 1 && words[0] == "NSpid:") own = number_in<pid_t>(words.back());
  });
  return own;
}

bool main_thread_is_deaf_to(int signal) {
  bool is_in_kernel = false;
  std::uint64_t blocked = ~std::uint64_t{0};
  for_each_line_of("/proc/self/status", [&](const auto& words) {
    if (words.size() < 2) return;
    if (words[0] == "State:") is_in_kernel = words[1] == "D";
    if (words[0] == "SigBlk:")
      std::from_chars(words[1].data(), words[1].data() + words[1].size(), blocked, 16);
  });
  return is_in_kernel && (blocked >> (signal - 1) & 1) == 0;
}

std::uint64_t pid_namespace() {
  struct stat status {};
  return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

bool descends_from(pid_t pid, pid_t ancestor) {
  constexpr int kDeepest = 64;
  for (int depth = 0; depth < kDeepest && pid != ancestor && pid != 0; ++depth) {
    pid = process_status(pid).value_or(ProcessStatus{}).parent;
  }
  return pid == ancestor;
}

std::string job_named_after(pid_t pid) {
  const std::optional<ProcessStatus> status = process_status(pid);
  if (!status) return fmt::format("{}-{}", pid, random_suffix());
  return fmt::format("{}-{:x}-{:x}", pid, status->started_at, pid_namespace());
}

std::vector<pid_t> lock_holders() {
  std::vector<pid_t> pids;
  // "7: FLOCK ADVISORY WRITE 1234 00:19:42 0 EOF"
  for_each_line_of("/proc/locks", [&pids](const auto& words) {
    if (words.size() > 4 && words[1] == "FLOCK" && words[3] == "WRITE") {
      pids.push_back(number_in<pid_t>(words[4]));
    }
  });
  std::sort(pids.begin(), pids.end());
  pids.erase(std::unique(pids.begin(), pids.end()), pids.end());
  return pids;
}

std::uint32_t this_thread_id() { return static_cast<std::uint32_t>(syscall(SYS_gettid)); }

std::optional<std::uint64_t> number_after(std::string_view text, std::string_view label, int base) {
  const std::size_t at = text.find(label);
  if (at == std::string_view::npos) return std::nullopt;
  std::uint64_t number = 0;
  const auto parsed =
      std::from_chars(text.data() + at + label.size(), text.data() + text.size(), number, base);
  return parsed.ec == std::errc() ? std::optional(number) : std::nullopt;
}

std::int64_t field_of(std::string_view text, std::string_view key) {
  for (std::size_t at = 0; (at = text.find(key, at)) != std::string_view::npos; ++at) {
    if (at != 0 && text[at - 1] != '\n') continue;
    const auto words = words_of(text.substr(at, text.find('\n', at) - at));
    if (words.size() < 2 || words[0] != key) continue;
    return number_in<std::int64_t>(words[1]) * (words.back() == "kB" ? 1024 : 1);
  }
  return 0;
}

std::string signal_name(int signal) {
  std::vector<std::pair<int, std::string>> signals = spare_signals();
  signals.insert(signals.end(), {{SIGSEGV, "SEGV"},
                                 {SIGABRT, "ABRT"},
                                 {SIGBUS, "BUS"},
                                 {SIGILL, "ILL"},
                                 {SIGFPE, "FPE"},
                                 {SIGTERM, "TERM"},
                                 {SIGKILL, "KILL"},
                                 {SIGINT, "INT"},
                                 {SIGPIPE, "PIPE"},
                                 {SIGALRM, "ALRM"},
                                 {SIGSTOP, "STOP"},
                                 {SIGTRAP, "TRAP"},
                                 {SIGSYS, "SYS"},
                                 {SIGXCPU, "XCPU"},
                                 {SIGXFSZ, "XFSZ"}});
  for (const auto& [number, name] : signals) {
    if (number == signal) return "SIG" + name;
  }
  return "signal " + std::to_string(signal);
}

std::optional<int> spare_signal(std::string_view text) {
  if (text.starts_with("sig")) text.remove_prefix(3);
  const auto same_letter = [](char lower, char upper) { return lower == (upper | ' '); };
  for (const auto& [number, name] : spare_signals()) {
    if (text == std::to_string(number) ||
        std::equal(text.begin(), text.end(), name.begin(), name.end(), same_letter)) {
      return number;
    }
  }
  return std::nullopt;
}

}  // namespace contprof
