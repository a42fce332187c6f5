#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "tests/support/support.h"

namespace contprof {
namespace {

std::atomic<int> initialisations{0};
std::atomic<bool> may_finish{false};

pid_t slowly_made_pid() {
  static const pid_t pid = [] {
    ++initialisations;
    while (!may_finish) std::this_thread::yield();
    return getpid();
  }();
  return pid;
}

TEST_CASE("a static is made once, and anew by a child that is forked meanwhile") {
  std::thread first(slowly_made_pid);
  std::thread second(slowly_made_pid);
  while (initialisations == 0) std::this_thread::yield();
  const pid_t child = fork();
  may_finish = true;
  if (child == 0) {
    alarm(60);
    _exit(slowly_made_pid() == getpid() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  first.join();
  second.join();
  CHECK(status == 0);
  CHECK(initialisations == 1);
  CHECK(slowly_made_pid() == getpid());
}

}  // namespace
}  // namespace contprof
