#include "recorder/ring/unshared.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>

namespace contprof {
namespace {

// Each is 0, or 1 + a descriptor. With no lock, so that a fork cannot catch one held.
std::array<std::atomic<int>, 1024> unshared{};

void replace_first(int from, int to) {
  for (std::atomic<int>& cell : unshared) {
    int expected = from;
    if (cell.load() == from && cell.compare_exchange_strong(expected, to)) return;
  }
}

}  // namespace

void UnsharedDescriptor::reset(FileDescriptor file) {
  const int saved_errno = errno;
  if (file) replace_first(0, file.get() + 1);
  // Before it is closed, as its number may then go to the program.
  if (file_) replace_first(file_.get() + 1, 0);
  file_.close();
  file_ = std::move(file);
  errno = saved_errno;
}

void UnsharedDescriptor::close_all_after_fork() {
  for (std::atomic<int>& cell : unshared) {
    if (cell.load() != 0) close(cell.exchange(0) - 1);
  }
}

}  // namespace contprof
