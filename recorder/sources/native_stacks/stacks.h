// These capture the native stacks of a process's threads, without attaching to it.
//
// A blocked thread's stack pointer and program counter come from /proc/PID/task/TID/syscall, and
// its stack is copied through the kernel. A running thread copies its own in a signal handler.
// Stacks are unwound with .eh_frame. Nothing uses the dynamic loader, whose lock a hung thread may
// hold.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/process.h"
#include "recorder/event.h"
#include "recorder/event_names.h"
#include "recorder/marks.h"
#include "recorder/sources/native_stacks/unwinder.h"
#include "recorder/thread_wait.h"

namespace contprof::native_stacks {

// Its function is demangled, or is like "libc.so.6+0x8f1d3".
using NativeFrame = OwnedFrame;

struct NativeStack {
  std::uint32_t tid = 0;            // as the process itself knows it, also in a container
  Flags flags = 0;                  // kOnCpu, kStackCut
  std::string args;                 // see args.h: thread, state, syscall, cpus, and a ThreadWait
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

struct CaptureRequest {
  pid_t pid = 0;  // 0 for this process
  bool running_too = false;
  // Threads that go first, in case not all are reached.
  std::function<bool(std::uint32_t tid)> matters{};
};

struct CapturedThread {
  std::uint32_t tid = 0;
  std::uint32_t task = 0;  // its id in /proc
  Flags flags = 0;
  std::string args;
  Ticks time = 0;
  std::vector<Word> addresses;  // outermost first
  std::optional<Blocked> blocked;
  ThreadWait wait{};

  std::string all_args() const;
};

// An OtherProcess is a descendant, or has the other end of something that a thread waits for.
struct OtherProcess {
  pid_t pid = 0;
  ProcessStatus status;
  bool is_descendant = false;
  // These three are of its main thread, but for a wait to write that this may rest on.
  std::optional<Blocked> blocked{};
  ThreadWait wait{};
  std::vector<OwnedFrame> python{};
};

struct CapturedStacks {
  std::vector<CapturedThread> threads;
  std::map<Word, NativeFrame> frames;  // by address, as most threads share most of them
  std::vector<OtherProcess> others;
  std::uint64_t missed = 0;
  std::string why_missed;
};

CapturedStacks capture_stacks(const CaptureRequest& request);

// This adds to a capture of this process what only the interpreter knows, such as a lock's holder.
inline std::atomic<void (*)(CapturedStacks&)> interpreter_inspector{nullptr};

enum class CaptureMode : std::uint8_t { kOff, kBlocked, kAll };

// Takes native stacks while trouble is under way. Asking is instant; taking is not.
class NativeStackCapture {
 public:
  void set_mode(CaptureMode mode) { mode_.store(mode); }
  void ask(Ticks time) { asked_at_.store(time); }
  // Returns once what has been asked for is in the ring, whichever thread took it.
  void serve();

 private:
  std::atomic<CaptureMode> mode_{CaptureMode::kOff};
  std::atomic<Ticks> asked_at_{0};
  std::mutex mutex_;
  Ticks last_ = -kNever;
};

}  // namespace contprof::native_stacks
