#include "fr_dump/analysis/explain/slow_span/resources.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "fr_dump/model/wording.h"
#include "recorder/event_names.h"

namespace contprof::explain {
namespace {

using Resource = ThreadWait::Kind;

// Marks are written once the capture is done, which can be a little after the wait's last sample.
bool is_in(const StateMark& mark, const IntervalSet& times) {
  return times.meets({mark.time_ns - 300 * kMsNs, mark.time_ns});
}

void add_other_ends(const WindowData& window, const ThreadWait& wait, const IntervalSet& times,
                    Finding& finding) {
  constexpr std::size_t kMostTold = 3;
  const std::string_view role = wait.kind == Resource::kFileLock ? "holds the lock"
                                : wait.kind == Resource::kChild  ? "has not exited"
                                : wait.writes ? "has the other end, and does not read it"
                                              : "has the other end, and writes nothing";
  std::size_t told = 0;
  for (const std::int64_t pid : wait.pids) {
    if (pid == window.info.pid) {
      if (wait.pids.size() == 1)
        finding.evidence.push_back(fmt::format("only this process itself {}", role));
    } else if (const StateMark* other = mark_about(window, kOtherProcessName, "pid", pid, times);
               other != nullptr && ++told <= kMostTold) {
      finding.evidence.push_back(fmt::format("{} {}; it {}", other_process_name(window, *other),
                                             role, other_process_state(window, *other)));
    }
  }
}

std::string_view advice_for_wait(const ThreadWait& wait) {
  switch (wait.kind) {
    case Resource::kPipe:
      return wait.writes
                 ? "have the other end read the pipe, or write to a file"
                 : "look at the writer, and close the pipe's writing end wherever it is not used";
    case Resource::kSocket:
      return "look at the peer, and give the call a timeout";
    case Resource::kFile:
      return "look at the host: that file's storage is slow or stuck";
    case Resource::kFileLock:
      return "look at the lock's holder, or give each process a file of its own";
    case Resource::kPath:
      return "look at what should make or remove that path; a killed process may have left it "
             "stale";
    default:
      return {};
  }
}

}  // namespace

const Capture* capture_of(const SpanAnalysis& analysis, const Contribution& contribution) {
  if (contribution.blame.is_await || contribution.blame.tid != 0) return nullptr;
  const Thread& thread = analysis.window->thread(analysis.subject.slow.tid);
  double blocked_ms = 0;
  for (const Period time : contribution.times.items) {
    thread.samples.each(time, [&blocked_ms](Period part, const Sample& sample) {
      blocked_ms += sample.is_blocked() ? part.ms() : 0;
    });
  }
  const Capture* capture = thread.capture_in(contribution.times);
  // A loop can poll without sleeping.
  const bool polls = capture != nullptr && capture->wait.kind == Resource::kPath;
  return polls || blocked_ms >= contribution.times.ms() / 2 ? capture : nullptr;
}

std::string wait_text(const ThreadWait& wait) {
  const std::string resource = short_text(wait.resource, 200);
  const std::string named = resource.empty() ? "" : resource + ", ";
  switch (wait.kind) {
    case Resource::kLock:
      return "waiting for a lock";
    case Resource::kThread:
      return "joining a thread";
    case Resource::kPipe:
      return wait.writes ? fmt::format("blocked writing to {}a pipe that is full,", named)
                         : fmt::format("blocked reading from {}a pipe,", named);
    case Resource::kSocket:
      return fmt::format("waiting {} a socket{},", wait.writes ? "to send on" : "to receive on",
                         resource.empty() ? "" : " to " + resource);
    case Resource::kFile:
      return fmt::format("blocked {} the file {}", wait.writes ? "writing" : "on", resource);
    case Resource::kFileLock:
      return "waiting for the file lock on " + resource;
    case Resource::kChild:
      return "waiting for a child process to exit";
    case Resource::kPath:
      return "sleeping and polling the path " + resource;
    default:
      return {};
  }
}

const StateMark* mark_about(const WindowData& window, std::string_view name, std::string_view key,
                            std::int64_t value, const IntervalSet& times) {
  const auto found =
      std::find_if(window.marks.rbegin(), window.marks.rend(), [&](const StateMark& mark) {
        return mark.name == name && is_in(mark, times) &&
               number_arg(mark.args, key) == static_cast<double>(value);
      });
  return found != window.marks.rend() ? &*found : nullptr;
}

CodePath path_of(const WindowData& window, const Stack* stack) {
  return stack != nullptr ? CodePath(window.stacks.frames_of(*stack)) : CodePath();
}

std::string other_process_name(const WindowData& window, const StateMark& process) {
  const std::string_view relation = number_arg(process.args, "parent") == window.info.pid
                                        ? "the child process"
                                    : number_arg(process.args, "is_parent") ? "the parent process"
                                                                            : "the process";
  return fmt::format("{} {} (pid {:.0f})", relation, short_text(text_arg(process.args, "program")),
                     number_arg(process.args, "pid").value_or(0));
}

std::string other_process_state(const WindowData& window, const StateMark& process) {
  const std::string_view state = text_arg(process.args, "state");
  const std::string_view call = text_arg(process.args, "syscall");
  std::string text = wait_text(ThreadWait::from(process.args));
  if (state == "Z") return "has exited";
  if (state == "T" || state == "t") {
    text = "stopped";
  } else if (text.empty()) {
    text = state == "R"   ? "running"
           : call.empty() ? "waiting"
                          : "waiting in the system call " + short_text(call);
  }
  if (text.ends_with(',')) text.pop_back();
  const CodePath path = path_of(window, process.stack);
  return "is " + text + (path.lines.empty() ? "" : ", in " + path.text());
}

void add_fork_evidence(const WindowData& window, std::uint32_t waiter, const ThreadWait& wait,
                       const IntervalSet& times, Finding& finding) {
  if (!wait.follows_fork) return;
  const StateMark* last = mark_about(window, kThreadAtForkName, "waiter", waiter, times);
  const auto name_of_thread = [](const StateMark& mark) {
    return short_text(text_arg(mark.args, "thread"));
  };
  if (last != nullptr && number_arg(last->args, "holds_lock") == 1) {
    finding.summary += fmt::format("; the parent's thread \"{}\" held it at the fork{}",
                                   name_of_thread(*last), path_of(window, last->stack).in_text());
    finding.evidence.emplace_back(
        "a forked child inherits the lock, but not the thread that would release it");
    finding.advice = "start workers with spawn or forkserver, or fork before that thread starts";
    return;
  }
  finding.advice = "if it hangs only after a fork, start workers with spawn or forkserver";
  finding.evidence.emplace_back(
      "this process was forked, so a lock or a thread pool of the parent's other threads may be "
      "what it waits for");
  for (const StateMark& mark : window.marks) {
    if (last == nullptr || mark.name != kThreadAtForkName ||
        std::abs(mark.time_ns - last->time_ns) > 50 * kMsNs ||
        number_arg(mark.args, "waiter") != waiter)
      continue;
    finding.evidence.push_back(fmt::format("at the fork, the parent's thread \"{}\" was in {}",
                                           name_of_thread(mark),
                                           path_of(window, mark.stack).text()));
  }
}

void add_resource_evidence(const SpanAnalysis& analysis, const Contribution& contribution,
                           Finding& finding) {
  const WindowData& window = *analysis.window;
  const std::uint32_t tid = analysis.subject.slow.tid;
  const IntervalSet& times = contribution.times;
  const auto handled =
      std::find_if(window.marks.rbegin(), window.marks.rend(), [&](const StateMark& mark) {
        return mark.name == kHandledExceptionName && mark.tid == tid && is_in(mark, times);
      });
  if (handled != window.marks.rend() && !contribution.blame.is_await) {
    finding.summary += fmt::format(", while it handles the exception {} that was raised{}",
                                   short_text(text_arg(handled->args, "type")),
                                   path_of(window, handled->stack).in_text());
  }
  const Capture* capture = capture_of(analysis, contribution);
  if (capture == nullptr) return;
  const ThreadWait& wait = capture->wait;
  std::string text = wait_text(wait);
  if (text.ends_with(',')) text.pop_back();
  if (contribution.blame.cause != Cause::kBlocked && !text.empty())
    finding.evidence.push_back("it was " + text);
  if (finding.cause == Cause::kOp && (analysis.subject.slow.flags & kUnfinished) != 0)
    finding.cause = Cause::kBlocked;  // an op that sleeps and has not returned is not merely slow
  if (finding.advice.empty()) finding.advice = advice_for_wait(wait);
  if (wait.kind == Resource::kUnknown && !capture->library.empty() &&
      !capture->library.starts_with("libpython") && !capture->library.starts_with("python")) {
    finding.evidence.push_back("it waited in native code, in " + short_text(capture->library));
    if (capture->library.find("omp") != std::string_view::npos)
      finding.evidence.back() += ", for OpenMP's threads";
  }
  add_other_ends(window, wait, times, finding);
  add_fork_evidence(window, tid, wait, times, finding);
}

}  // namespace contprof::explain
