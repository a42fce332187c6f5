#include "recorder/python/sampled_thread.h"

#include <algorithm>
#include <ctime>
#include <string>

namespace contprof {
namespace {

// A run is written after this long, then four times as long, and so on. A new state soon reaches
// the ring, which may be all that is left after a kill, and an old one is seldom repeated.
constexpr Ticks kFirstRun = kTicksPerSecond / 16;
constexpr Ticks kLongestRun = 16 * kTicksPerSecond;
constexpr int kReadAttempts = 4;

std::optional<std::int64_t> cpu_time_ns(std::uint32_t tid) {
  // The kernel's id for a thread's CPU clock. pthread_getcpuclockid faults on a dead thread.
  const auto clock = static_cast<clockid_t>(~tid << 3 | 6);
  timespec time{};
  if (tid == 0 || clock_gettime(clock, &time) != 0) return std::nullopt;
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

bool is_runnable(std::uint32_t tid) {
  const std::string stat = read_small_file("/proc/self/task/" + std::to_string(tid) + "/stat");
  const std::size_t name_end = stat.rfind(')');
  return name_end != std::string::npos && stat.compare(name_end, 3, ") R") == 0;
}

}  // namespace

std::vector<RecordFrame> record_frames(const PythonStack& stack, const Writer& writer) {
  std::vector<RecordFrame> frames;
  frames.reserve(stack.frames.size());
  for (const PythonFrame& frame : stack.frames) {
    frames.push_back({writer.intern(Category::kSample, frame.code->function),
                      writer.intern(Category::kSample, frame.code->file), frame.line});
  }
  return frames;
}

bool SampledThread::is_on_cpu(std::int64_t cpu_ns, Ticks elapsed) const {
  if (cpu_time_ns(thread_.tid) > cpu_ns) return true;
  // The sampler itself may have just taken this thread's core.
  const bool was_busy = cpu_ns_ && 2 * (cpu_ns - *cpu_ns_) >= elapsed * kTickNs;
  return was_busy && is_runnable(thread_.tid);
}

void SampledThread::sample(const Round& round, InterpreterReader& reader, Writer& writer) {
  const std::optional<std::int64_t> cpu_ns = cpu_time_ns(thread_.tid);
  if (!cpu_ns) return flush(writer);
  Flags flags = round.gil_holder == thread_.state ? kHoldsGil : 0;

  // A thread that has not run cannot have changed its stack. Some sandboxes have coarse CPU
  // clocks, so look anyway at the GIL's holder and at the start of each run.
  if (cpu_ns != cpu_ns_ || flags != 0 || run_samples_ == 0) {
    if (cpu_ns != cpu_ns_ && is_on_cpu(*cpu_ns, round.end - round.start)) flags |= kOnCpu;
    PythonStack stack;
    bool complete = false;
    for (int attempt = 0; attempt < kReadAttempts && !complete; ++attempt) {
      complete = reader.read_stack(thread_, stack);
    }
    if (!complete) {
      writer.ring().count(Loss::kSampleUnreadable);
      return flush(writer);
    }
    cpu_ns_ = cpu_ns;
    if (stack != stack_) {
      flush(writer);
      const auto differs = std::mismatch(stack.frames.begin(), stack.frames.end(),
                                         stack_.frames.begin(), stack_.frames.end());
      shared_frames_ = std::min<std::size_t>(shared_frames_, differs.first - stack.frames.begin());
      stack_ = std::move(stack);
      longest_run_ = kFirstRun;
    }
  }
  if (stack_.frames.empty()) return;

  if (flags != flags_ || round.start != run_end_) flush(writer);
  flags_ = flags;
  if (run_samples_++ == 0) run_start_ = round.start;
  run_end_ = round.end;
  if (run_end_ - run_start_ >= longest_run_) {
    flush(writer);
    longest_run_ = std::min(4 * longest_run_, kLongestRun);
  }
}

void SampledThread::flush(Writer& writer) {
  if (run_samples_ == 0) return;
  const std::vector<RecordFrame> frames = record_frames(stack_, writer);
  shared_in_chunk_ = writer.add({.category = Category::kSample,
                                 .flags = static_cast<Flags>(flags_ | (stack_.cut ? kStackCut : 0)),
                                 .tid = thread_.tid,
                                 .start = run_start_,
                                 .end = run_end_,
                                 .number = std::exchange(run_samples_, 0),
                                 .stack = frames,
                                 .shared_frames = shared_frames_,
                                 .shared_in_chunk = shared_in_chunk_});
  shared_frames_ = shared_in_chunk_ != 0 ? frames.size() : 0;
}

}  // namespace contprof
