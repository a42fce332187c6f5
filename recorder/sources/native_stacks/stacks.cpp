#include "recorder/sources/native_stacks/stacks.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <new>
#include <set>
#include <system_error>

#include "base/background.h"
#include "recorder/args.h"
#include "recorder/event_names.h"
#include "recorder/ring/current.h"
#include "recorder/ring/span.h"
#include "recorder/ring/thread_names.h"
#include "recorder/sources/native_stacks/interrupter.h"
#include "recorder/sources/native_stacks/parking.h"
#include "recorder/sources/native_stacks/symbols.h"
#include "recorder/sources/native_stacks/wait_targets.h"

namespace contprof::native_stacks {
namespace {

// The threads that have recorded something, or that Python has named.
std::set<std::uint32_t> known_threads(const RingView& view) {
  std::set<std::uint32_t> tids;
  for (const auto& [tid, name] : read_thread_names(view)) tids.insert(tid);
  return tids;
}

void write_capture(const CapturedStacks& capture, Ticks asked_at, Writer& writer) {
  // One capture must not wash out what led up to it.
  std::uint64_t room =
      writer.ring().view().geometry().lanes[index_of(Lane::kOverview)].bytes() / 16;
  std::uint64_t missed = capture.missed;
  std::vector<RecordFrame> frames;
  for (const CapturedThread& thread : capture.threads) {
    const std::string args = thread.all_args();
    Record record{.category = Category::kNativeStack,
                  .flags = thread.flags,
                  .tid = thread.tid,
                  .start = std::min(asked_at, thread.time),
                  .end = thread.time,
                  .args = {0, args}};
    std::uint64_t size = max_encoded_size(record);
    frames.clear();
    for (const Word address : thread.addresses) {
      const NativeFrame& frame = capture.frames.at(address);
      frames.push_back({writer.intern(record.category, frame.function),
                        writer.intern(record.category, frame.file)});
      size += max_encoded_size(frames.back());
    }
    if (size > room) {
      ++missed;
      continue;
    }
    room -= size;
    record.stack = frames;
    writer.add(record);
  }
  writer.ring().count(Loss::kNativeStackMissed, missed);
}

void record_other(const OtherProcess& other) {
  const ProcessStatus& status = other.status;
  ArgsBuilder args;
  args.add("pid", std::int64_t{other.pid}).add("program", status.name);
  args.add("parent", std::int64_t{status.parent}).add("state", std::string_view(&status.state, 1));
  if (other.pid == getppid()) args.add("is_parent", std::int64_t{1});
  if (status.state == 'Z') add_wait_status(args, status.wait_status);
  if (other.blocked && other.blocked->syscall >= 0)
    args.add("syscall", syscall_name(other.blocked->syscall));
  other.wait.add_to(args);
  record_mark_with_stack(kOtherProcessName, args.bytes(), other.python);
}

constexpr std::size_t kMaxThreadsCaptured = 1024;
constexpr Ticks kLongestCapture = 2 * kTicksPerSecond;
constexpr Ticks kLongestAnswer = kTicksPerSecond / 4;
// The first attempt is the slow one, as it reads the rules from files.
constexpr int kAttempts = 5;

// Copies a blocked thread's stack page by page, as the unwinder comes to it.
class StackPages {
 public:
  explicit StackPages(const TargetProcess& process) : process_(process) {}

  std::optional<Word> operator()(Word address) {
    if (address % sizeof(Word) != 0) return std::nullopt;
    const Word start = address - address % sizeof page_;
    if (start_ != start) {
      start_ =
          process_.read(start, page_.data(), sizeof page_) ? std::optional(start) : std::nullopt;
    }
    return start_ ? std::optional(page_[(address - start) / sizeof(Word)]) : std::nullopt;
  }

 private:
  const TargetProcess& process_;
  std::optional<Word> start_;
  std::array<Word, 512> page_{};
};

std::string explain(const std::system_error& error) {
  const int code = error.code().value();
  if (code != EACCES && code != EPERM) return error.what();
  return std::string(error.what()) +
         "; it takes the right to attach a debugger: be root, or have CAP_SYS_PTRACE";
}

void miss(CapturedStacks& capture, std::uint64_t count, std::string_view why) {
  if (capture.missed == 0) capture.why_missed = why;
  capture.missed += count;
}

class StackCapturer {
 public:
  StackCapturer(const TargetProcess& process, const CaptureRequest& request,
                CapturedStacks& capture)
      : process_(process),
        request_(request),
        capture_(capture),
        modules_(process),
        unwinder_(modules_) {}

  void run(const std::vector<std::uint32_t>& tasks);

 private:
  bool is_left_out(const ThreadStatus& status) const;
  void capture_thread(std::uint32_t task);
  bool capture_blocked(std::uint32_t task, const ThreadStatus& before, const Blocked& blocked);
  void capture_running(std::uint32_t task, const ThreadStatus& status);
  void add(std::uint32_t task, const ThreadStatus& status, const std::optional<Blocked>& blocked,
           const Backtrace& trace);

  const TargetProcess& process_;
  const CaptureRequest& request_;
  CapturedStacks& capture_;
  Modules modules_;
  Unwinder unwinder_;
  std::optional<Interrupter> interrupter_;
  std::vector<std::uint32_t> running_;
  bool may_interrupt_ = false;
};

void StackCapturer::run(const std::vector<std::uint32_t>& tasks) {
  const Ticks deadline = now() + kLongestCapture;
  const auto capture_all = [&](const std::vector<std::uint32_t>& some) {
    for (std::size_t i = 0; i < some.size(); ++i) {
      if (capture_.threads.size() + running_.size() >= kMaxThreadsCaptured || now() > deadline) {
        return miss(capture_, some.size() - i, "there are too many threads for one capture");
      }
      try {
        capture_thread(some[i]);
      } catch (const std::system_error& error) {
        if (access((process_.folder() + "/task/" + std::to_string(some[i])).c_str(), F_OK) == 0)
          miss(capture_, 1, explain(error));
      }
    }
  };
  // Waiting for answers comes last, so that it cannot use up the time of the blocked threads.
  capture_all(tasks);
  may_interrupt_ = true;
  capture_all(std::exchange(running_, {}));
  interrupter_.reset();
  name_frames(modules_, capture_.frames);
}

bool StackCapturer::is_left_out(const ThreadStatus& status) const {
  return status.has_exited() || status.name.starts_with(kOwnThreadPrefix) ||
         (request_.pid == 0 && status.tid == this_thread_id());
}

void StackCapturer::capture_thread(std::uint32_t task) {
  for (int attempt = 1;; ++attempt) {
    const std::optional<ThreadStatus> status = process_.status(task);
    if (!status || is_left_out(*status)) return;
    const std::optional<Blocked> blocked = process_.blocked(task);
    if (blocked && capture_blocked(task, *status, *blocked)) return;
    // A thread that polls, as one does for the GIL, is soon blocked again.
    if (attempt < kAttempts) continue;
    if (request_.running_too && !may_interrupt_) return running_.push_back(task);
    if (request_.running_too || !blocked) return capture_running(task, *status);
    return miss(capture_, 1, "a thread woke each time that its stack was read");
  }
}

// The thread may wake, change its stack, and block again at the same place while we read. But
// to be blocked at the second reading it must have left a CPU again, which the kernel counts.
// So the count is read before the first reading and after the second.
bool StackCapturer::capture_blocked(std::uint32_t task, const ThreadStatus& before,
                                    const Blocked& blocked) {
  Registers registers;
  registers[kStackPointer] = blocked.sp;
  registers[kProgramCounter] = blocked.pc;
  StackPages pages(process_);
  Backtrace trace = unwinder_.unwind(registers, std::ref(pages));
  if (process_.blocked(task) != blocked) return false;
  const std::optional<ThreadStatus> after = process_.status(task);
  if (!after || after->switches != before.switches) return false;
  // The kernel's own workers, such as io_uring's, have no stack of the program's.
  if (blocked.pc == 0) return true;
  Blocked shown = blocked;
  // The innermost frames of a parked thread are ours, and so is its system call.
  const auto handler = std::ranges::find(trace.addresses, kSignalFrame);
  if (request_.pid == 0 && is_parked(before.tid) && handler != trace.addresses.end()) {
    trace.addresses.erase(trace.addresses.begin(), handler + 1);
    shown.syscall = -1;
  }
  add(task, before, shown, trace);
  return true;
}

void StackCapturer::capture_running(std::uint32_t task, const ThreadStatus& status) {
  if (!request_.running_too)
    return add(task, status, std::nullopt, {.addresses{}, .complete = true});
  if (!interrupter_) interrupter_.emplace();
  const std::optional<StackCopy> copy = interrupter_->copy(status, now() + kLongestAnswer);
  if (!copy) return miss(capture_, 1, "a running thread did not answer the signal");
  add(task, status, std::nullopt,
      unwinder_.unwind(copy->registers, [&copy](Word address) { return copy->read(address); }));
}

void StackCapturer::add(std::uint32_t task, const ThreadStatus& status,
                        const std::optional<Blocked>& blocked, const Backtrace& trace) {
  ArgsBuilder args;
  args.add("thread", status.name).add("state", blocked ? status.state : "running");
  if (blocked && blocked->syscall >= 0) args.add("syscall", syscall_name(blocked->syscall));
  if (cpu_set_t cpus{}; sched_getaffinity(static_cast<pid_t>(task), sizeof cpus, &cpus) == 0)
    args.add("cpus", std::int64_t{CPU_COUNT(&cpus)});
  capture_.threads.push_back(
      {status.tid,
       task,
       static_cast<Flags>((blocked ? 0 : kOnCpu) | (trace.complete ? 0 : kStackCut)),
       std::string(args.bytes()),
       now(),
       {trace.addresses.rbegin(), trace.addresses.rend()},
       blocked});
  for (const Word address : trace.addresses) capture_.frames.try_emplace(address);
}

}  // namespace

std::string CapturedThread::all_args() const {
  ArgsBuilder more;
  wait.add_to(more);
  return args + std::string(more.bytes());
}

std::vector<Frame> NativeStack::frame_views() const {
  std::vector<Frame> views;
  for (const NativeFrame& frame : frames) views.push_back({frame.function, frame.file});
  return views;
}

void record_native_stacks(Ticks asked_at, bool running_too) {
  Writer* writer = current_writer();
  if (writer == nullptr) return;
  try {
    const std::set<std::uint32_t> known = known_threads(writer->ring().view());
    const auto matters = [&known](std::uint32_t tid) { return known.contains(tid); };
    CapturedStacks capture = capture_stacks({0, running_too, matters});
    if (const auto inspect = interpreter_inspector.load()) inspect(capture);
    writer = current_writer();  // the inspector's marks let go of a ring that has been stopped
    if (writer == nullptr) return;
    write_capture(capture, asked_at, *writer);
    for (const OtherProcess& other : capture.others) record_other(other);
  } catch (const std::bad_alloc&) {
    count_loss(Loss::kNativeStackMissed);
  }
}

NativeStackSet read_native_stacks(pid_t pid) {
  const CapturedStacks capture = capture_stacks({pid});
  NativeStackSet stacks{{}, capture.missed, capture.why_missed};
  for (const CapturedThread& thread : capture.threads) {
    NativeStack& stack = stacks.threads.emplace_back();
    stack = {thread.tid, thread.flags, thread.all_args(), {}};
    for (const Word address : thread.addresses) {
      stack.frames.push_back(capture.frames.at(address));
    }
  }
  return stacks;
}

CapturedStacks capture_stacks(const CaptureRequest& request) {
  CapturedStacks capture;
  std::vector<std::uint32_t> tasks;
  try {
    const TargetProcess process(request.pid);
    tasks = process.tasks();
    if (request.matters) std::stable_partition(tasks.begin(), tasks.end(), request.matters);
    StackCapturer(process, request, capture).run(tasks);
    find_wait_targets(process, capture);
  } catch (const std::system_error& error) {
    miss(capture, std::max<std::size_t>(tasks.size(), 1), explain(error));
  }
  return capture;
}

void NativeStackCapture::serve() {
  // Peers that share one trouble all ask at about the same time.
  constexpr Ticks kSameCapture = ticks_from_ms(100);
  const std::lock_guard lock(mutex_);
  const Ticks asked_at = asked_at_.exchange(0);
  const CaptureMode mode = mode_.load();
  if (asked_at == 0 || asked_at - last_ < kSameCapture || mode == CaptureMode::kOff) return;
  last_ = asked_at;
  record_native_stacks(asked_at, mode == CaptureMode::kAll);
}

}  // namespace contprof::native_stacks
