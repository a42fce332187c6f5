#pragma once

#include <sys/types.h>

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "base/background.h"

namespace contprof {

// A shell command that is no child of this process, so the host gets no SIGCHLD for it and its
// wait() never returns a stranger. It shares only stderr with us, and can outlive us.
class DetachedProcess {
 public:
  // `argument` is the command's $1. Throws std::system_error.
  DetachedProcess(const std::string& command, const std::string& argument,
                  const std::vector<std::string>& environment);

  // Its exit status as a shell gives it, once it has ended.
  std::optional<int> poll() const;
  void kill() const;

 private:
  void read_status(int pipe);

  pid_t pid_ = 0;
  std::atomic<int> status_{-1};
  BackgroundThread thread_;  // has the program's stderr, and the pipe that the status comes by
};

}  // namespace contprof
