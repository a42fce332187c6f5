// These guard the initialisation of our static variables, in place of the C++ library's functions.
// With those, a child that is forked while another thread initialises one waits for it for ever.
// Here the guard has the pid of the process that holds it, so a child can take it over.
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>

namespace contprof {

// Compilers read the first byte themselves, and leave the rest to these functions.
struct StaticGuard {
  std::atomic<std::uint8_t> is_done;
  std::atomic<pid_t> holder;
};
static_assert(sizeof(StaticGuard) == sizeof(std::uint64_t));

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,cert-dcl37-c,cert-dcl51-cpp)
extern "C" {

// The linker's --wrap asks for these names. This one gives 1 to the caller that is to initialise.
int __wrap___cxa_guard_acquire(StaticGuard* guard) {
  const pid_t own = getpid();
  const int saved_errno = errno;
  while (guard->holder.exchange(own) == own) usleep(50);
  errno = saved_errno;
  if (guard->is_done.load() == 0) return 1;
  guard->holder.store(0);
  return 0;
}

void __wrap___cxa_guard_release(StaticGuard* guard) {
  guard->is_done.store(1);
  guard->holder.store(0);
}

void __wrap___cxa_guard_abort(StaticGuard* guard) { guard->holder.store(0); }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,cert-dcl37-c,cert-dcl51-cpp)

}  // namespace contprof
