#include "base/own_files.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "base/file.h"

namespace contprof {
namespace {

constinit thread_local bool is_table_own = false;

// A stderr is inherited, or put in place by dup2(). Neither leaves it closed on exec.
bool is_inheritable(int descriptor) noexcept { return fcntl(descriptor, F_GETFD) == 0; }

const bool kBeganWithStderr = is_inheritable(STDERR_FILENO);
// ThreadSanitizer knows of one table, and would report a race for each number that is in two.
const bool kIsSanitized = dlsym(RTLD_DEFAULT, "__tsan_init") != nullptr;

}  // namespace

void take_own_files(Stderr with_stderr) {
  if (kIsSanitized) return;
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

bool has_stderr() { return kBeganWithStderr && is_inheritable(STDERR_FILENO); }

}  // namespace contprof
