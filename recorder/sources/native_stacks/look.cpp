#include "recorder/sources/native_stacks/look.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/background.h"
#include "recorder/args.h"
#include "recorder/ring/thread_names.h"
#include "recorder/sources/native_stacks/interrupter.h"
#include "recorder/sources/native_stacks/parking.h"
#include "recorder/sources/native_stacks/symbols.h"

namespace contprof::native {
namespace {

constexpr std::size_t kMaxThreadsSeen = 1024;
constexpr Ticks kLongestLook = 2 * kTicksPerSecond;
constexpr Ticks kLongestAnswer = kTicksPerSecond / 4;
// The first attempt is the slow one, as it reads the rules from files.
constexpr int kAttempts = 5;

// Copies a blocked thread's stack page by page, as the unwinder comes to it.
class StackPages {
 public:
  explicit StackPages(const Process& process) : process_(process) {}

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
  const Process& process_;
  std::optional<Word> start_;
  std::array<Word, 512> page_{};
};

std::string explain(const std::system_error& error) {
  const int code = error.code().value();
  if (code != EACCES && code != EPERM) return error.what();
  return std::string(error.what()) +
         "; it takes the right to attach a debugger: be root, or have CAP_SYS_PTRACE";
}

void miss(Look& look, std::uint64_t count, std::string_view why) {
  if (look.missed == 0) look.why_missed = why;
  look.missed += count;
}

class Looker {
 public:
  Looker(const Process& process, const LookRequest& request, Look& look)
      : process_(process), request_(request), look_(look), modules_(process), unwinder_(modules_) {}

  void run(const std::vector<std::uint32_t>& tasks);

 private:
  bool is_left_out(const ThreadStatus& status) const;
  void see(std::uint32_t task);
  bool see_blocked(std::uint32_t task, const ThreadStatus& before, const Blocked& blocked);
  void see_running(const ThreadStatus& status);
  void add(const ThreadStatus& status, const std::optional<Blocked>& blocked,
           const Backtrace& trace);

  const Process& process_;
  const LookRequest& request_;
  Look& look_;
  Modules modules_;
  Unwinder unwinder_;
  std::optional<Interrupter> interrupter_;
  std::vector<std::uint32_t> running_;
  bool may_interrupt_ = false;
};

void Looker::run(const std::vector<std::uint32_t>& tasks) {
  const Ticks deadline = now() + kLongestLook;
  const auto see_all = [&](const std::vector<std::uint32_t>& some) {
    for (std::size_t i = 0; i < some.size(); ++i) {
      if (look_.threads.size() + running_.size() >= kMaxThreadsSeen || now() > deadline) {
        return miss(look_, some.size() - i, "there are too many threads for one look");
      }
      try {
        see(some[i]);
      } catch (const std::system_error& error) {
        if (access((process_.folder() + "/task/" + std::to_string(some[i])).c_str(), F_OK) == 0)
          miss(look_, 1, explain(error));
      }
    }
  };
  // Waiting for answers comes last, so that it cannot use up the time of the blocked threads.
  see_all(tasks);
  may_interrupt_ = true;
  see_all(std::exchange(running_, {}));
  interrupter_.reset();
  name_frames(modules_, look_.frames);
}

bool Looker::is_left_out(const ThreadStatus& status) const {
  return status.has_exited() || status.name.starts_with(kOwnThreadPrefix) ||
         (request_.pid == 0 && status.tid == this_thread_id());
}

void Looker::see(std::uint32_t task) {
  for (int attempt = 1;; ++attempt) {
    const std::optional<ThreadStatus> status = process_.status(task);
    if (!status || is_left_out(*status)) return;
    const std::optional<Blocked> blocked = process_.blocked(task);
    if (blocked && see_blocked(task, *status, *blocked)) return;
    // A thread that polls, as one does for the GIL, is soon blocked again.
    if (attempt < kAttempts) continue;
    if (request_.running_too && !may_interrupt_) return running_.push_back(task);
    if (request_.running_too || !blocked) return see_running(*status);
    return miss(look_, 1, "a thread woke each time that its stack was read");
  }
}

// The thread may wake, change its stack, and block again at the same place while we read. But
// to be blocked at the second reading it must have left a CPU again, which the kernel counts.
// So the count is read before the first reading and after the second.
bool Looker::see_blocked(std::uint32_t task, const ThreadStatus& before, const Blocked& blocked) {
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
  add(before, shown, trace);
  return true;
}

void Looker::see_running(const ThreadStatus& status) {
  if (!request_.running_too) return add(status, std::nullopt, {.addresses{}, .complete = true});
  if (!interrupter_) interrupter_.emplace();
  const std::optional<ThreadCopy> copy = interrupter_->copy(status, now() + kLongestAnswer);
  if (!copy) return miss(look_, 1, "a running thread did not answer the signal");
  add(status, std::nullopt,
      unwinder_.unwind(copy->registers, [&copy](Word address) { return copy->read(address); }));
}

void Looker::add(const ThreadStatus& status, const std::optional<Blocked>& blocked,
                 const Backtrace& trace) {
  ArgsBuilder args;
  args.add("thread", status.name).add("state", blocked ? status.state : "running");
  if (blocked && blocked->syscall >= 0) args.add("syscall", syscall_name(blocked->syscall));
  look_.threads.push_back(
      {status.tid,
       static_cast<Flags>((blocked ? 0 : kOnCpu) | (trace.complete ? 0 : kStackCut)),
       std::string(args.bytes()),
       now(),
       {trace.addresses.rbegin(), trace.addresses.rend()}});
  for (const Word address : trace.addresses) look_.frames.try_emplace(address);
}

}  // namespace

Look take_look(const LookRequest& request) {
  Look look;
  std::vector<std::uint32_t> tasks;
  try {
    const Process process(request.pid);
    tasks = process.tasks();
    if (request.matters) std::stable_partition(tasks.begin(), tasks.end(), request.matters);
    Looker(process, request, look).run(tasks);
  } catch (const std::system_error& error) {
    miss(look, std::max<std::size_t>(tasks.size(), 1), explain(error));
  }
  return look;
}

}  // namespace contprof::native
