// One look at the native stacks of a process's threads. docs/stacks.md says how it is taken.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "recorder/event.h"
#include "recorder/event_names.h"

namespace contprof {

struct NativeFrame {
  std::string function;  // demangled, or "libc.so.6+0x8f1d3"
  std::string module;    // its path
};

struct NativeStack {
  std::uint32_t tid = 0;            // as the process itself knows it, also in a container
  Flags flags = 0;                  // kOnCpu, kStackCut
  std::string args;                 // see args.h: thread, state, syscall
  std::vector<NativeFrame> frames;  // outermost first; none for a running thread left in peace

  // For an Event's stack. They point into this object.
  std::vector<Frame> frame_views() const;
};

struct NativeStackSet {
  std::vector<NativeStack> threads;
  std::uint64_t missed = 0;
  std::string why_missed;  // the first reason
};

// Writes a kNativeStack event for each thread of this process but the caller and the recorder's
// own. With `running_too`, threads that are not blocked get a signal. Callers take turns. It
// reads files, and takes milliseconds as a rule and a few seconds at worst. Safe after a fork.
void record_native_stacks(Ticks asked_at, bool running_too);

// The blocked and stopped threads of another process, which notices nothing.
NativeStackSet read_native_stacks(pid_t pid);

}  // namespace contprof
