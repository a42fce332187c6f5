#include "recorder/ring/unshared.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <new>

#include "base/file_identity.h"
#include "base/own_files.h"

namespace contprof {
namespace {

// With no lock, so that a fork cannot catch one held.
struct UnsharedCell {
  std::atomic<const UnsharedDescriptor*> owner;
  std::atomic<int> descriptor_plus_one;  // 0 until `identity` is set
  FileIdentity identity;

  // False if the program has closed the descriptor, whose number may now be one of its own.
  bool vacate() {
    const int descriptor = descriptor_plus_one.exchange(0) - 1;
    const bool is_ours = descriptor >= 0 && FileIdentity::of(descriptor) == identity;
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

void UnsharedDescriptor::reset(FileDescriptor file) {
  const int saved_errno = errno;
  // Before it is closed, as its number may then go to the program.
  UnsharedCell* old = file_ ? take_cell(this, this) : nullptr;
  if (old != nullptr && !old->vacate()) new (&file_) FileDescriptor;
  file_.close();
  file_ = std::move(file);
  if (UnsharedCell* cell = file_ && !has_own_files() ? take_cell(nullptr, this) : nullptr) {
    cell->identity = FileIdentity::of(file_.get());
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
