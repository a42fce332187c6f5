#pragma once

#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/clock.h"
#include "triggers/storage/detached_process.h"

namespace contprof {

// on_dump, as a shell command. A few run at a time, so one that hangs cannot pile up.
class DumpCommand {
 public:
  // Empty for none. Call it on a thread of the program's, as it copies the environment.
  explicit DumpCommand(const std::string& command);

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

  std::string script_;
  std::vector<std::string> environment_;
  std::mutex mutex_;
  std::deque<std::string> waiting_;
  std::list<Running> running_;
  std::string last_failure_;
};

}  // namespace contprof
