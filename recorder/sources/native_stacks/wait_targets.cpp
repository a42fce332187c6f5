#include "recorder/sources/native_stacks/wait_targets.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "recorder/sources/native_stacks/polled_paths.h"
#include "recorder/sources/native_stacks/sockets.h"

namespace contprof::native_stacks {
namespace {

using WaitKind = ThreadWait::Kind;

constexpr std::size_t kMostOthers = 24;
constexpr std::size_t kMostPidsOfWait = 8;
constexpr std::size_t kMostPolled = 8;
constexpr Ticks kLongestSearch = ticks_from_ms(100);

std::string link_target(const std::string& link) {
  std::error_code error;
  return std::filesystem::read_symlink(link, error);
}

std::vector<std::uint32_t> entries_if_readable(const std::string& folder) {
  try {
    return numbered_entries(folder);
  } catch (const std::system_error&) {
    return {};
  }
}

struct AwaitedFile {
  int descriptor = -1;
  bool writes = false;
};

std::vector<AwaitedFile> polled_files(const TargetProcess& process, const Blocked& call) {
  std::vector<pollfd> polled(std::min<std::size_t>(call.args[1], kMostPolled));
  std::vector<AwaitedFile> files;
  if (!process.read(call.args[0], polled.data(), polled.size() * sizeof(pollfd))) return files;
  for (const pollfd& one : polled) files.push_back({one.fd, (one.events & POLLIN) == 0});
  return files;
}

std::vector<AwaitedFile> selected_files(const TargetProcess& process, const Blocked& call) {
  std::vector<AwaitedFile> files;
  const std::size_t count = std::min<std::size_t>(call.args[0], FD_SETSIZE);
  for (const bool writes : {false, true}) {
    std::array<std::uint8_t, FD_SETSIZE / 8> bits{};
    if (!process.read(call.args[writes ? 2 : 1], bits.data(), (count + 7) / 8)) continue;
    for (std::size_t i = 0; i < count && files.size() < kMostPolled; ++i) {
      if ((bits[i / 8] >> i % 8 & 1) != 0) files.push_back({static_cast<int>(i), writes});
    }
  }
  return files;
}

std::vector<AwaitedFile> files_of_call(const TargetProcess& process, const Blocked& call) {
  const auto first = static_cast<int>(call.args[0]);
  switch (call.syscall) {
    case SYS_read:
    case SYS_readv:
    case SYS_pread64:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_connect:
    case SYS_getdents64:
    case SYS_flock:
    case SYS_fcntl:
      return {{first, false}};
    case SYS_write:
    case SYS_writev:
    case SYS_pwrite64:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendfile:
    case SYS_fsync:
    case SYS_fdatasync:
      return {{first, true}};
#if defined(__x86_64__)
    case SYS_select:
      return selected_files(process, call);
    case SYS_poll:
#endif
    case SYS_ppoll:
      return polled_files(process, call);
    case SYS_pselect6:
      return selected_files(process, call);
    default:
      return {};
  }
}

class WaitTargetFinder {
 public:
  WaitTargetFinder(const TargetProcess& process, CapturedStacks& capture)
      : process_(process), capture_(capture), sockets_(process) {}

  void run();

 private:
  // A Search is for the processes that have a certain file open in a certain way.
  struct Search {
    enum class Use : std::uint8_t { kAny, kReads, kWrites, kLocks };
    Use use;
    ThreadWait* wait;
  };

  void list_processes();
  void describe(const TargetProcess& process, std::uint32_t task, const Blocked& call,
                ThreadWait& wait);
  void describe_file(const std::string& target, AwaitedFile file, bool locks, ThreadWait& wait);
  void describe_polling(CapturedThread& thread);
  void add_other(pid_t pid, bool is_descendant);
  void search_in(pid_t pid);

  const TargetProcess& process_;
  CapturedStacks& capture_;
  Sockets sockets_;
  Ticks deadline_ = now() + kLongestSearch;
  std::map<pid_t, ProcessStatus> statuses_;
  std::vector<pid_t> descendants_;
  std::vector<pid_t> strangers_;                 // the likeliest to share a file come first
  std::multimap<std::string, Search> searches_;  // by what /proc calls the file
};

void WaitTargetFinder::list_processes() {
  const pid_t own = process_.pid();
  std::vector<std::uint32_t> pids = entries_if_readable("/proc");
  // Relatives were started at about the same time.
  std::ranges::sort(pids, {},
                    [own](std::uint32_t pid) { return std::abs(std::int64_t{pid} - own); });
  const Ticks deadline = now() + kLongestSearch / 2;
  for (const std::uint32_t pid : pids) {
    if (now() > deadline) break;
    if (auto status = process_status(static_cast<pid_t>(pid)))
      statuses_[static_cast<pid_t>(pid)] = std::move(*status);
  }
  const auto is_descendant = [&](pid_t pid) {
    for (int depth = 0; depth < 4 && statuses_.contains(pid); ++depth) {
      if (pid = statuses_[pid].parent; pid == own) return true;
    }
    return false;
  };
  for (const std::uint32_t number : pids) {
    const auto pid = static_cast<pid_t>(number);
    if (pid != own && statuses_.contains(pid))
      (is_descendant(pid) ? descendants_ : strangers_).push_back(pid);
  }
  std::stable_partition(descendants_.begin(), descendants_.end(), [this](pid_t pid) {
    return statuses_[pid].state == 'Z' || statuses_[pid].state == 'T';
  });
  const pid_t parent = statuses_[own].parent;
  std::stable_partition(strangers_.begin(), strangers_.end(),
                        [parent](pid_t pid) { return pid == parent; });
}

void WaitTargetFinder::describe_file(const std::string& target, AwaitedFile file, bool locks,
                                     ThreadWait& wait) {
  constexpr std::array<std::string_view, 3> kStandard{"stdin", "stdout", "stderr"};
  const auto descriptor = static_cast<std::size_t>(file.descriptor);
  std::string resource(descriptor < kStandard.size() ? kStandard[descriptor] : "");
  WaitKind kind = WaitKind::kPipe;
  if (target.starts_with("pipe:")) {
    searches_.emplace(target,
                      Search{file.writes ? Search::Use::kReads : Search::Use::kWrites, &wait});
  } else if (const auto inode = number_after(target, "socket:[")) {
    kind = WaitKind::kSocket;
    const SocketPeer peer = sockets_.peer_of(*inode);
    if (!peer.address.empty()) resource = peer.address;
    if (peer.inode != 0)
      searches_.emplace("socket:[" + std::to_string(peer.inode) + "]", Search{{}, &wait});
  } else if (target.starts_with('/')) {
    kind = locks ? WaitKind::kFileLock : WaitKind::kFile;
    resource = target;
    if (locks) searches_.emplace(target, Search{Search::Use::kLocks, &wait});
  } else {
    return;
  }
  if (wait.kind != WaitKind::kUnknown) return;  // of several files, the first is named
  wait.kind = kind;
  wait.writes = file.writes;
  wait.resource = std::move(resource);
}

void WaitTargetFinder::describe(const TargetProcess& process, std::uint32_t task,
                                const Blocked& call, ThreadWait& wait) {
  if (call.syscall == SYS_wait4 || call.syscall == SYS_waitid) {
    const auto pid = static_cast<pid_t>(call.args[call.syscall == SYS_wait4 ? 0 : 1]);
    wait.kind = WaitKind::kChild;
    if (pid > 0 && (call.syscall == SYS_wait4 || call.args[0] == P_PID)) wait.pids = {pid};
  } else if (call.syscall == SYS_openat || call.syscall == SYS_newfstatat ||
             call.syscall == SYS_statx) {
    std::array<char, kMaxArgText> path{};
    process.read_some(call.args[1], path.data(), path.size() - 1);
    wait.kind = WaitKind::kFile;
    wait.resource = path.data();
  }
  const std::string folder = process.folder() + "/task/" + std::to_string(task) + "/fd/";
  for (const AwaitedFile file : files_of_call(process, call)) {
    describe_file(link_target(folder + std::to_string(file.descriptor)), file,
                  call.syscall == SYS_flock || call.syscall == SYS_fcntl, wait);
  }
}

void WaitTargetFinder::describe_polling(CapturedThread& thread) {
  const std::filesystem::path path = polled_path(thread.tid);
  if (path.empty()) return;
  thread.wait.kind = WaitKind::kPath;
  thread.wait.resource = (link_target(process_.folder() + "/cwd") / path).lexically_normal();
  searches_.emplace(thread.wait.resource, Search{Search::Use::kLocks, &thread.wait});
}

void WaitTargetFinder::add_other(pid_t pid, bool is_descendant) {
  std::vector<OtherProcess>& others = capture_.others;
  if (others.size() == kMostOthers || std::ranges::count(others, pid, &OtherProcess::pid) != 0)
    return;
  OtherProcess& other = others.emplace_back(OtherProcess{pid, statuses_[pid], is_descendant});
  try {
    const TargetProcess process(pid);
    if (other.status.state != 'Z') other.blocked = process.blocked(pid);
    if (other.blocked) describe(process, pid, *other.blocked, other.wait);
    if (!is_descendant || futex_of(other.blocked) == 0) return;
    // It waits for a thread of its own, such as the one that feeds a queue's pipe.
    for (const std::uint32_t task : process.tasks()) {
      const std::optional<Blocked> call = now() < deadline_ ? process.blocked(task) : std::nullopt;
      const bool writes =
          call && std::ranges::any_of(files_of_call(process, *call), &AwaitedFile::writes);
      if (writes) return describe(process, task, *call, other.wait);
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): its state is still known
  }
}

void WaitTargetFinder::search_in(pid_t pid) {
  const std::string folder = "/proc/" + std::to_string(pid);
  for (const std::uint32_t descriptor : entries_if_readable(folder + "/fd")) {
    if (now() > deadline_) return;
    const std::string number = std::to_string(descriptor);
    const auto [first, end] = searches_.equal_range(link_target((folder + "/fd/").append(number)));
    if (first == end) continue;
    const std::string info = read_small_file((folder + "/fdinfo/").append(number));
    const std::uint64_t mode = number_after(info, "flags:\t", 8).value_or(0) & O_ACCMODE;
    const std::array has_use{true, mode != O_WRONLY, mode != O_RDONLY,
                             info.find("\nlock:") != std::string::npos};
    for (auto each = first; each != end; ++each) {
      const auto& search = each->second;
      ThreadWait& wait = *search.wait;
      if (!has_use[index_of(search.use)] || wait.pids.size() == kMostPidsOfWait) continue;
      if (std::ranges::count(wait.pids, pid) == 0) wait.pids.push_back(pid);
      if (wait.kind == WaitKind::kPath) wait.kind = WaitKind::kFileLock;
    }
  }
}

void WaitTargetFinder::run() {
  std::vector<CapturedThread>& threads = capture_.threads;
  for (CapturedThread& thread : threads) {
    if (thread.blocked) describe(process_, thread.task, *thread.blocked, thread.wait);
    const std::uint32_t owner = mutex_owner(process_, thread.blocked);
    if (owner != 0 && std::ranges::count(threads, owner, &CapturedThread::tid) != 0) {
      thread.wait.kind = WaitKind::kLock;
      thread.wait.holder = owner;
    }
    if (thread.wait.kind == WaitKind::kUnknown && process_.pid() == getpid())
      describe_polling(thread);
  }
  deadline_ = now() + kLongestSearch;
  list_processes();
  capture_.others.reserve(kMostOthers);  // searches point into them
  for (const pid_t pid : descendants_) {
    if (capture_.others.size() < kMostOthers * 2 / 3) add_other(pid, true);
  }
  if (!searches_.empty()) {
    search_in(process_.pid());
    for (const pid_t pid : descendants_) search_in(pid);
    for (const pid_t pid : strangers_) {
      if (now() < deadline_) search_in(pid);
    }
  }
  for (const CapturedThread& thread : threads) {
    for (const std::int64_t number : thread.wait.pids) {
      const auto pid = static_cast<pid_t>(number);
      if (pid != process_.pid() && statuses_.contains(pid))
        add_other(pid, std::ranges::count(descendants_, pid) != 0);
    }
  }
}

}  // namespace

Word futex_of(const std::optional<Blocked>& call) {
  return call && call->syscall == SYS_futex ? call->args[0] : 0;
}

std::uint32_t mutex_owner(const TargetProcess& process, const std::optional<Blocked>& call) {
  constexpr int kContended = 2;
  pthread_mutex_t mutex{};
  const bool is_mutex = futex_of(call) != 0 && call->args[2] == kContended &&
                        process.read(call->args[0], &mutex, sizeof mutex) &&
                        mutex.__data.__lock == kContended && mutex.__data.__nusers != 0;
  return is_mutex ? static_cast<std::uint32_t>(mutex.__data.__owner) : 0;
}

void find_wait_targets(const TargetProcess& process, CapturedStacks& capture) {
  WaitTargetFinder(process, capture).run();
}

}  // namespace contprof::native_stacks
