// These find functions in libraries that are loaded at run time, and keep the recorder's exit
// handler ahead of those libraries' own.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>

namespace contprof {

template <typename Function>
bool find_symbol(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

// This handler stops the recorder at exit. It may run any number of times.
inline std::atomic<void (*)()> exit_handler{nullptr};

// Handlers run in reverse order, so this puts ours before those of libraries loaded so far.
inline void run_exit_handler_sooner() {
  if (const auto handler = exit_handler.load()) static_cast<void>(std::atexit(handler));
}

}  // namespace contprof
