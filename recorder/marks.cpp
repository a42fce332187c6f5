#include "recorder/marks.h"

#include <sys/wait.h>

#include "base/process.h"

namespace contprof {

void add_wait_status(ArgsBuilder& args, int wait_status) {
  if (WIFSIGNALED(wait_status)) args.add("signal", signal_name(WTERMSIG(wait_status)));
  if (WIFEXITED(wait_status)) args.add("status", std::int64_t{WEXITSTATUS(wait_status)});
}

}  // namespace contprof
