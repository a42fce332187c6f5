// Carries the dump signal from a process that has no ring, such as a launcher or an idle child, to
// those of its job that have. The sender needs no thread, and holds no descriptor.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "triggers/job/local_socket.h"

namespace contprof {

struct RelayedSignal {
  std::int32_t signal;
  std::int32_t pid;
  std::int64_t wall_ns;
};

LocalAddress relay_address(std::string_view job);
// False if no process of that job is recording. Safe in a signal handler.
bool relay_signal(const LocalAddress& job, int signal);

// For one thread, which asks now and then.
class RelayListener {
 public:
  explicit RelayListener(std::string_view job);

  // The latest of those that have come since the last call.
  std::optional<RelayedSignal> take() const;

 private:
  LocalSocket socket_;
};

}  // namespace contprof
