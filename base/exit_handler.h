// The handler that stops the recorder at exit. It may run any number of times.
#pragma once

#include <atomic>
#include <cstdlib>

namespace contprof {

inline std::atomic<void (*)()> exit_handler{nullptr};

// Handlers run in reverse order, so this puts ours before those of libraries loaded so far.
inline void run_exit_handler_sooner() {
  if (const auto handler = exit_handler.load()) static_cast<void>(std::atexit(handler));
}

}  // namespace contprof
