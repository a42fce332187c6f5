// WindowData is all that a process did in a few chosen periods. It takes the second pass, which
// skips the other blocks of detail.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "fr_dump/analysis/explain/slow_span/sample_matching.h"
#include "fr_dump/analysis/explain/slow_span/stacks.h"
#include "fr_dump/model/conventions.h"
#include "fr_dump/model/interval_set.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/model/wording.h"
#include "recorder/thread_wait.h"

namespace contprof::explain {

// Shorter holes in the samples mean only that the sampler was late.
inline constexpr std::int64_t kStopNs = 80 * kMsNs;

// Equal ones have one address.
struct Label {
  std::string_view name;
  std::string_view detail;     // an op's shapes, a span's arguments, a compilation's reason
  Frame code;                  // what was compiled
  std::string_view request{};  // a span's id
};

struct Named {
  Period time;
  const Label* label = nullptr;
};

struct Sample {
  Period time;
  const Stack* stack = nullptr;
  std::string_view call;  // the system call that it waited in, if known
  std::uint32_t tid = 0;
  Flags flags = 0;
  std::uint64_t count = 1;
  std::uint32_t stride = 1;   // below the full rate, only one sample in this many was made
  std::int64_t taken_ns = 0;  // the last of them

  bool is_sparse() const { return stride > 1; }
  std::int64_t period_ns() const {
    return std::max<std::int64_t>(time.ns() / std::max<std::int64_t>(count, 1), 1);
  }
  // Until then the thread may have been elsewhere. A short op can fall between two samples of a
  // sleep, but a run of busy samples speaks for all the time after its first.
  std::int64_t uncertain_until() const {
    return is_sparse() || is_blocked() ? time.end_ns : time.begin_ns + period_ns();
  }
  bool has(Flags any) const { return (flags & any) != 0; }
  bool is_blocked() const { return !has(kOnCpu | kWaitsForCpu | kWaitsForGil); }
};

struct Usage {
  Period time;
  double cpu_ms = 0;
  double run_queue_ms = 0;
};

struct Call {
  Period time;
  std::string_view group;
  std::string_view kind;
  std::uint64_t sequence = 0;
  std::int64_t peer = -1;
  std::uint32_t tid = 0;
  double bytes = 0;
};

// A Capture is what the kernel said of a thread at one instant of some trouble.
struct Capture {
  std::int64_t time_ns = 0;
  ThreadWait wait;
  double cpus = 0;           // that it may run on
  std::string_view library;  // the innermost that is not libc; empty if the thread was running
};

// A StateMark tells of another process, or of an exception that a thread is handling.
struct StateMark {
  std::string_view name;
  std::uint32_t tid = 0;
  std::int64_t time_ns = 0;
  std::string args;
  const Stack* stack = nullptr;
};

struct Thread {
  IntervalMap<Sample> samples;
  IntervalMap<Usage> usage;
  IntervalMap<Named> collections;
  IntervalMap<Named> compilations;
  IntervalMap<Named> loads;
  IntervalMap<Named> cuda_waits;
  IntervalMap<Named> ops;  // the outermost
  std::vector<Named> long_ops;
  std::vector<Named> spans;
  std::vector<Named> python_calls;
  std::vector<Capture> captures;
  bool runs_backward = false;
  SampleMatcher matcher;

  // The Python between two ops that are close together is part of what the second costs.
  const Named* op_at(std::int64_t ns) const;
  // The last one in these times, or null.
  const Capture* capture_in(const IntervalSet& times) const;

  // For an exact event, whose last sample may be from after its end.
  const Stack* stack_during(const Named& event) const {
    const std::int64_t middle_ns = event.time.begin_ns + event.time.ns() / 2;
    const Sample* sample = samples.at(middle_ns);
    if (sample != nullptr) sample = matcher.at(middle_ns, *sample);
    return sample != nullptr ? sample->stack : nullptr;
  }
};

struct Reading {
  std::int64_t time_ns = 0;
  double value = 0;
};

struct WindowData {
  RecordingInfo info;
  IntervalSet times;        // that were read
  bool has_detail = false;  // else it has only the long ops and GPU work
  bool has_samples = false;
  double period_ms = 0;  // of the sampler, at its full rate
  std::map<std::uint32_t, Thread> threads;
  std::map<std::uint64_t, IntervalMap<Sample>> tasks;
  IntervalMap<Sample> gil_holders;
  IntervalSet sampled;  // when the sampler is known to have run
  std::vector<StateMark> marks;
  std::vector<Call> calls;
  IntervalSet in_calls;
  std::vector<Named> gpu_work;
  IntervalSet gpu_busy;
  std::vector<Named> gaps;  // other than those of ops
  IntervalSet op_gaps;      // max_overhead left out all ops that began in these
  IntervalSet gpu_gaps;
  std::set<const Stack*> like_ops;  // see sample_reading.h
  std::map<std::string, std::vector<Reading>, std::less<>> counters;

  StackClassifier stacks;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, Label> labels;

  // An empty one if there is none.
  const Thread& thread(std::uint32_t tid) const;
  std::string thread_name(std::uint32_t tid) const;
  bool is_on(const std::string& source) const;
  // The longest time between two of the thread's samples in that period.
  double sample_period_ms(std::uint32_t tid, Period time) const;
  double period_of(const Sample& sample) const;
};

std::unique_ptr<WindowData> read_window(Recording& process, const IntervalSet& times,
                                        bool with_detail);

// An imported trace has Python calls in place of samples. This makes the one from the other.
void add_samples_from_calls(StackClassifier& stacks, std::uint32_t tid, Thread& thread);

}  // namespace contprof::explain
