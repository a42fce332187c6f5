#include "triggers/storage/dump_command.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstddef>
#include <future>
#include <system_error>
#include <utility>

#include "base/log.h"
#include "base/own_files.h"

namespace contprof {
namespace {

constexpr int kStatusDescriptor = 3;
constexpr const char* kWrapper = R"(/bin/sh -c "$0" sh "$1" </dev/null >&2 3>&-; echo $? >&3)";

struct SpawnRequest {
  int status_pipe;
  bool has_stderr;
  char* const* arguments;
  char* const* environment;
  posix_spawnattr_t attributes{};
  pid_t pid = 0;
  int error = ECHILD;
};

// Runs in a go-between that shares our memory while the calling thread sleeps, and has its own
// descriptors. It never execs, which would make it an ordinary child that signals its end.
int spawn_and_leave(void* argument) {
  auto& launch = *static_cast<SpawnRequest*>(argument);
  dup2(launch.status_pipe, kStatusDescriptor);
  fcntl(kStatusDescriptor, F_SETFD, 0);
  if (!launch.has_stderr) dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
  close_from(kStatusDescriptor + 1);
  launch.error = posix_spawn(&launch.pid, "/bin/sh", nullptr, &launch.attributes, launch.arguments,
                             launch.environment);
  return 0;
}

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// Gives its pid.
pid_t spawn(const std::string& command, const std::string& argument,
            const std::vector<std::string>& environment, KeptDescriptor& status_pipe) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) throw_errno("cannot make a pipe");
  status_pipe.reset(above_standard(ends[0]));
  const FileDescriptor written_end = above_standard(ends[1]);
  const std::vector<std::string> words{"sh", "-c", kWrapper, command, argument};
  const std::vector<char*> arguments = pointers_to(words);
  const std::vector<char*> variables = pointers_to(environment);

  SpawnRequest launch{written_end.get(), has_stderr(), arguments.data(), variables.data()};
  sigset_t signals;
  posix_spawnattr_init(&launch.attributes);
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&launch.attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&launch.attributes, &signals);
  posix_spawnattr_setflags(&launch.attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  std::vector<std::max_align_t> stack((std::size_t{64} << 10) / sizeof(std::max_align_t));
  const pid_t go_between =
      clone(spawn_and_leave, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK, &launch);
  const int error = go_between < 0 ? errno : launch.error;
  if (go_between > 0) waitpid(go_between, nullptr, __WCLONE);
  posix_spawnattr_destroy(&launch.attributes);
  errno = error;
  if (error != 0) throw_errno("cannot start /bin/sh");
  return launch.pid;
}

constexpr std::size_t kMostRunning = 4;
constexpr std::size_t kMostWaitingPaths = 64;
constexpr Ticks kLongestCommand = 600 * kTicksPerSecond;

// The path stays an argument, so nothing in it can be taken for shell syntax.
std::string script_for(std::string command) {
  constexpr std::string_view kPath = R"("$1")";
  for (const std::string_view placeholder : {R"("{path}")", "'{path}'", "{path}"}) {
    for (std::size_t at = 0; (at = command.find(placeholder)) != std::string::npos;) {
      command.replace(at, placeholder.size(), kPath);
    }
  }
  const bool uses_path =
      command.find("$1") != std::string::npos || command.find("${1") != std::string::npos;
  return uses_path ? command : command + " " + std::string(kPath);
}

}  // namespace

DetachedProcess::DetachedProcess(const std::string& command, const std::string& argument,
                                 const std::vector<std::string>& environment) {
  const auto start = std::make_shared<std::packaged_task<void(KeptDescriptor&)>>(
      [&](KeptDescriptor& pipe) { pid_ = spawn(command, argument, environment, pipe); });
  std::future<void> started = start->get_future();
  const auto body = [this, start](BackgroundThread& self) {
    constexpr int kSliceMs = 50;
    take_own_files(Stderr::kKeep);
    KeptDescriptor pipe;
    (*start)(pipe);
    while (pid_ != 0 && status_.load() < 0 && !self.stopping()) {
      pollfd wanted{pipe.get(), POLLIN, 0};
      if (wanted.fd < 0 || ::poll(&wanted, 1, kSliceMs) > 0) read_status(pipe.get());
    }
  };
  thread_.start("contprof-call", body, Files::kPrograms);
  started.get();
}

void DetachedProcess::read_status(int pipe) {
  if (pipe < 0) return status_.store(0);  // the program has closed it
  std::array<char, 16> text{};
  const ssize_t size = ::read(pipe, text.data(), text.size());
  // As a container's first process we inherit orphans, this one too.
  if (getpid() == 1) waitpid(pid_, nullptr, 0);
  int status = 128 + SIGKILL;
  std::from_chars(text.data(), text.data() + std::max<ssize_t>(size, 0), status);
  status_.store(status);
}

std::optional<int> DetachedProcess::poll() const {
  const int status = status_.load();
  return status >= 0 ? std::optional(status) : std::nullopt;
}

void DetachedProcess::kill() const { ::kill(-pid_, SIGKILL); }

std::vector<std::string> environment_for_children() {
  // An uploader in Python would be recorded too, and its dumps uploaded.
  std::vector<std::string> environment{"CONTPROF_DISABLE=1"};
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("CONTPROF_DISABLE="))
      environment.emplace_back(*entry);
  }
  return environment;
}

DumpCommand::DumpCommand(std::string option, const std::string& command)
    : option_(std::move(option)) {
  const std::size_t last = command.find_last_not_of(" \t\r\n");
  if (last == std::string::npos) return;
  script_ = script_for(command.substr(0, last + 1));
  environment_ = environment_for_children();
}

void DumpCommand::run_for(const std::string& path) {
  if (script_.empty()) return;
  {
    const std::lock_guard lock(mutex_);
    if (waiting_.size() < kMostWaitingPaths) {
      waiting_.push_back(path);
    } else {
      say_once(option_ + " is being skipped for some dumps: it is slower than they come");
    }
  }
  poll();
}

bool DumpCommand::poll() {
  const std::lock_guard lock(mutex_);
  running_.remove_if([this](Running& running) {
    const std::optional<int> status = running.process->poll();
    const bool is_late = now() > running.deadline;
    if (!status && is_late) running.process->kill();
    if (!status) return false;
    report(*status == 0 ? ""
           : is_late    ? "it was killed after 10 minutes"
                        : "it ended with status " + std::to_string(*status));
    return true;
  });
  for (; !waiting_.empty() && running_.size() < kMostRunning; waiting_.pop_front()) {
    try {
      running_.push_back(
          {std::make_unique<DetachedProcess>(script_, waiting_.front(), environment_),
           now() + kLongestCommand});
    } catch (const std::system_error& error) {
      report(error.what());
    }
  }
  return !running_.empty();
}

void DumpCommand::wait_until(Ticks deadline) {
  while (poll() && now() < deadline) usleep(10'000);
  const std::lock_guard lock(mutex_);
  if (waiting_.empty()) return;
  say(option_ + " was not run for the last " + std::to_string(waiting_.size()) +
      " dumps, as the recorder is stopping");
}

void DumpCommand::report(const std::string& failure) {
  if (failure == std::exchange(last_failure_, failure) || failure.empty()) return;
  say("the " + option_ + " command failed: " + failure + "; the dump is kept");
}

}  // namespace contprof
