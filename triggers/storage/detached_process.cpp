#include "triggers/storage/detached_process.h"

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
#include <memory>

#include "base/own_files.h"
#include "recorder/ring/kept_descriptor.h"

namespace contprof {
namespace {

constexpr int kStatusDescriptor = 3;
constexpr const char* kWrapper = R"(/bin/sh -c "$0" sh "$1" </dev/null >&2 3>&-; echo $? >&3)";

struct Launch {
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
  auto& launch = *static_cast<Launch*>(argument);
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

  Launch launch{written_end.get(), has_stderr(), arguments.data(), variables.data()};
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

}  // namespace contprof
