#include "base/own_files.h"

#include <dlfcn.h>
#include <sched.h>

#include <atomic>
#include <cerrno>
#include <new>

namespace contprof {
namespace {

constinit thread_local bool is_table_own = false;

// A stderr is inherited, or put in place by dup2(). Neither leaves it closed on exec.
bool is_inheritable(int descriptor) noexcept { return fcntl(descriptor, F_GETFD) == 0; }

const bool kBeganWithStderr = is_inheritable(STDERR_FILENO);
// ThreadSanitizer knows of one table, and would report a race for each number that is in two.
std::atomic<bool> is_table_shared{dlsym(RTLD_DEFAULT, "__tsan_init") != nullptr};

// With no lock, so that a fork cannot catch one held.
struct UnsharedCell {
  std::atomic<const UnsharedDescriptor*> owner;
  std::atomic<int> descriptor_plus_one;  // 0 until `identity` is set
  FileId identity;

  // False if the program has closed the descriptor, whose number may now be one of its own.
  bool vacate() {
    const int descriptor = descriptor_plus_one.exchange(0) - 1;
    const bool is_ours = descriptor >= 0 && FileId::of(descriptor) == identity;
    owner.store(nullptr);
    return is_ours;
  }
};
std::array<UnsharedCell, 1024> unshared{};

UnsharedCell* take_cell(const UnsharedDescriptor* from, const UnsharedDescriptor* to) {
  for (UnsharedCell& cell : unshared) {
    const UnsharedDescriptor* expected = from;
    if (cell.owner.load() == from && cell.owner.compare_exchange_strong(expected, to)) return &cell;
  }
  return nullptr;
}

}  // namespace

void take_own_files(Stderr with_stderr) {
  if (is_table_shared.load()) return;
  const int first = with_stderr == Stderr::kKeep && has_stderr() ? STDERR_FILENO + 1 : 0;
  if (!close_from(first, /*unshare=*/true)) {
    if (unshare(CLONE_FILES) != 0) return;
    close_from(first);
  }
  is_table_own = true;
  // What a library prints on this thread must not end up in a ring or a dump.
  close(STDIN_FILENO);
  close(STDOUT_FILENO);
  int filler = 0;
  while (filler >= 0 && filler <= STDERR_FILENO) filler = open("/dev/null", O_RDWR);
  close(filler);
}

bool has_own_files() { return is_table_own; }

bool share_programs_files() { return !is_table_shared.exchange(true); }

bool has_stderr() { return kBeganWithStderr && is_inheritable(STDERR_FILENO); }

void UnsharedDescriptor::reset(FileDescriptor file) {
  const int saved_errno = errno;
  // Before it is closed, as its number may then go to the program.
  UnsharedCell* old = file_ ? take_cell(this, this) : nullptr;
  if (old != nullptr && !old->vacate()) new (&file_) FileDescriptor;
  file_.close();
  file_ = std::move(file);
  if (UnsharedCell* cell = file_ && !has_own_files() ? take_cell(nullptr, this) : nullptr) {
    cell->identity = FileId::of(file_.get());
    cell->descriptor_plus_one.store(file_.get() + 1);
  }
  errno = saved_errno;
}

void UnsharedDescriptor::close_all_after_fork() {
  for (UnsharedCell& cell : unshared) {
    const int descriptor = cell.descriptor_plus_one.load() - 1;
    if (cell.owner.load() != nullptr && cell.vacate()) close(descriptor);
  }
}

}  // namespace contprof
