// A KernelThread gives what the kernel knows of one of this process's threads.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/file.h"
#include "recorder/sources/python/interpreter_reader.h"

namespace contprof {

// What a thread got between two samples.
struct CpuProgress {
  bool has_run = false;
  Ticks cpu = 0;
  // The kernel counts a wait for a CPU when it ends, so this can reach back before the first
  // sample.
  Ticks queued = 0;
};

enum class ThreadState : std::uint8_t {
  kRunning,
  kRunnable,  // but on no CPU at this instant, which may be because the sampler has taken it
  kAsleepOnGil,
  kAsleepElsewhere,
  kAsleep,  // the kernel does not say on what
};

struct KernelState {
  ThreadState state;
  long call = -1;  // with kAsleepElsewhere, the number of the system call, if it is in one
};

// A TaskFile is one of a thread's files in /proc. To open it costs more than to read it, so those
// that are read again and again stay open. A process can have more threads than descriptors, so
// only a few do, and only on a thread with files of its own.
class TaskFile {
 public:
  TaskFile(std::uint32_t tid, const char* name) : tid_(tid), name_(name) {}
  TaskFile(const TaskFile&) = delete;
  TaskFile& operator=(const TaskFile&) = delete;
  ~TaskFile() { close(); }

  // Its first line, or nothing.
  std::string read();
  void close();

 private:
  std::uint32_t tid_;
  const char* name_;
  unsigned reads_ = 0;
  FileDescriptor kept_;
};

class KernelThread {
 public:
  explicit KernelThread(std::uint32_t tid)
      : tid_(tid), schedstat_(tid, "schedstat"), syscall_(tid, "syscall") {}

  // Nothing if the thread has gone. The first sample only takes the starting values.
  std::optional<CpuProgress> sample(Ticks time);
  // Call it right after sample().
  KernelState state(const Gil& gil) const;

  // For a thread at rest, which leaves room for a busy one's.
  void close_files() {
    schedstat_.close();
    syscall_.close();
  }
  bool knows_run_queue() const { return queued_.has_value(); }
  bool is_the_recorders_own() const;

 private:
  std::optional<Ticks> read_queued() const;

  std::uint32_t tid_;
  mutable TaskFile schedstat_;
  mutable TaskFile syscall_;
  Ticks sampled_at_ = 0;
  std::int64_t cpu_ns_ = 0;
  std::optional<Ticks> queued_;
  Ticks off_cpu_ = 0;  // since `queued_` was read
  bool was_off_cpu_ = false;
};

}  // namespace contprof
