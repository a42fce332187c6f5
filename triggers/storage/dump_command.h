// A DumpCommand runs on_dump or on_incident as a shell command. A few run at a time, so one that
// hangs cannot pile up.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/background.h"
#include "base/clock.h"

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

// The program's environment, for a child that is not to be recorded. Call it on a thread of the
// program's.
std::vector<std::string> environment_for_children();

class DumpCommand {
 public:
  // `command` is empty for none. Call it on a thread of the program's.
  DumpCommand(std::string option, const std::string& command);

  // It takes the path as $1, and is empty if there is no command.
  const std::string& script() const { return script_; }
  void run_for(const std::string& path);
  // Reports those that have ended, and starts those that wait. True if any are left.
  bool poll();
  // Those that are still running at `deadline` go on alone.
  void wait_until(Ticks deadline);

 private:
  struct Running {
    std::unique_ptr<DetachedProcess> process;
    Ticks deadline;
  };

  void report(const std::string& failure);

  std::string option_;
  std::string script_;
  std::vector<std::string> environment_;
  std::mutex mutex_;
  std::deque<std::string> waiting_;
  std::list<Running> running_;
  std::string last_failure_;
};

}  // namespace contprof
