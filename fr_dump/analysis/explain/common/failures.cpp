#include "fr_dump/analysis/explain/common/failures.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/quantities.h"
#include "base/text.h"
#include "fr_dump/analysis/explain/common/failure_words.h"
#include "fr_dump/analysis/explain/common/last_state.h"
#include "fr_dump/model/wording.h"
#include "recorder/args.h"
#include "recorder/event_names.h"

namespace contprof::explain {
namespace {

using Mark = LastState::Mark;

constexpr std::size_t kMostReadForFailures = 64;

void add_if_any(std::vector<std::string>& lines, std::string line) {
  if (!line.empty() && std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
}

class FailureCollector {
 public:
  void add_own(Recording& recording, const LastState& state);
  void add_seen(Recording& recording, const LastState& state);
  void add_senders(Recording& recording, const LastState& state);

  std::vector<Failure> failures;

 private:
  static Failure own_failure(Recording& recording, const LastState& state, std::uint32_t tid);
  void add_exceptions(Recording& recording, const LastState& state);
  void add_fatal_signal(Recording& recording, const LastState& state);
  void add_kill(Recording& recording, const LastState& state);
  void add(Failure failure, const LastState& state);
  Failure* process_failure(const Recording& on_host_of, std::uint32_t pid);
};

Failure FailureCollector::own_failure(Recording& recording, const LastState& state,
                                      std::uint32_t tid) {
  const RecordingInfo& info = recording.info();
  Failure failure;
  failure.recording = &recording;
  failure.has_own_recording = true;
  failure.pid = info.pid;
  failure.tid = tid;
  failure.time_ns = info.trigger.time_ns;
  failure.who = is_distributed(info) || !info.role.empty()
                    ? process_name(recording)
                    : fmt::format("{} (pid {})", short_text(info.program), info.pid);
  if (const auto name = state.thread_names.find(tid); tid != 0 && tid != info.pid) {
    failure.who =
        fmt::format("thread {} of {}",
                    name != state.thread_names.end() ? '"' + short_text(name->second) + '"'
                                                     : std::to_string(tid),
                    failure.who);
  }
  return failure;
}

// The same exception can be in several dumps of its process.
void FailureCollector::add(Failure failure, const LastState& state) {
  const RecordingInfo& info = failure.recording->info();
  if (failure.path.inside)
    failure.evidence.push_back("the innermost frame is " + place_text(*failure.path.inside));
  std::vector<std::string> open;
  for (const LastState::OpenRange& range : state.open) {
    if (range.time.begin_ns > failure.time_ns || (failure.tid != 0 && range.tid != failure.tid))
      continue;
    open.push_back(fmt::format("{} for {}", range.title,
                               format_ms(to_ms(failure.time_ns - range.time.begin_ns))));
  }
  if (!open.empty()) failure.evidence.push_back("open at the time: " + listed(open, 3));
  for (const GpuErrors::Row& row : state.gpu_errors.rows()) {
    if (!row.is_fatal || row.first_ns > failure.time_ns + kSecondNs) continue;
    failure.evidence.push_back(fmt::format("GPU {} had reported {}{}", row.device,
                                           short_text(row.error),
                                           row.xid != 0 ? fmt::format(" (Xid {})", row.xid) : ""));
    if (row.usually != "program") failure.advice = "look at the host: its GPU has failed";
  }
  if (is_distributed(info))
    failure.evidence.push_back(
        fmt::format("rank {} was pid {} on {}", info.rank->rank, info.pid, info.host));
  const auto same = std::ranges::find_if(failures, [&](const Failure& other) {
    return other.pid == failure.pid && other.tid == failure.tid && other.kind == failure.kind &&
           other.recording->info().host == info.host &&
           std::abs(other.time_ns - failure.time_ns) < kMsNs;
  });
  if (same == failures.end()) return failures.push_back(std::move(failure));
  if (failure.is_trigger) *same = std::move(failure);
}

void FailureCollector::add_exceptions(Recording& recording, const LastState& state) {
  struct Preamble {
    const Mark* original = nullptr;
    std::string original_text;
    std::string text;
  };
  std::map<std::uint32_t, Preamble> by_thread;
  const Trigger& trigger = recording.info().trigger;
  const auto is_last_of_trigger = [&](const Mark& mark) {
    return trigger.exception && mark.tid == trigger.tid &&
           std::ranges::none_of(state.marks, [&mark](const Mark& other) {
             return other.name == mark.name && other.tid == mark.tid &&
                    other.time_ns > mark.time_ns;
           });
  };
  for (const Mark& mark : state.marks) {
    Preamble& before = by_thread[mark.tid];
    if (mark.name == kExceptionTextName) before.text += text_arg(mark.args, "text");
    if (mark.name == kOriginalExceptionName) before = {&mark, before.text, {}};
    if (mark.name != kUncaughtExceptionName) continue;
    const auto [original, original_text, text] = std::exchange(before, {});
    // The first of a chain says most, unless only the last is of a known kind.
    const bool has_original = original != nullptr && (!original->path.lines.empty());
    const bool is_remote = has_original && number_arg(original->args, "remote");
    const bool leads = has_original && (is_remote || !advice_for_failure(original->args).empty()) &&
                       (is_remote || advice_for_failure(mark.args).empty());
    const Mark& main = leads ? *original : mark;
    Failure failure = own_failure(recording, state, mark.tid);
    failure.time_ns = mark.time_ns;
    failure.is_trigger = is_last_of_trigger(mark);
    failure.is_effect = is_remote || is_effect_of_another(main.args);
    failure.blames_pid = mark.pid_in("worker");
    failure.what = fmt::format("died of {}{}", exception_text(main.args),
                               is_remote ? " that a worker raised" : "");
    failure.path = main.path;
    failure.args = main.args;
    add_if_any(failure.evidence, space_text(main.args));
    for (const std::string& message : {original_text, text}) {
      if (!message.empty())
        add_if_any(failure.evidence, "the message is: " + replacing(message, "\n", " "));
    }
    if (has_original) {
      const Mark& other = leads ? mark : *original;
      failure.evidence.push_back(fmt::format("{} {} in {}",
                                             leads ? "that became" : "it followed from",
                                             exception_text(other.args), other.path.text()));
    }
    failure.advice = advice_for_failure(main.args);
    if (failure.advice.empty())
      failure.advice = "look at the code at that line; the program's stderr has the message";
    add(std::move(failure), state);
  }
}

void FailureCollector::add_fatal_signal(Recording& recording, const LastState& state) {
  const Trigger& trigger = recording.info().trigger;
  Failure failure = own_failure(recording, state, trigger.tid);
  failure.kind = Failure::Kind::kSignal;
  failure.is_trigger = true;
  failure.what =
      "died of " + short_text(trigger.own_reason.empty() ? trigger.reason : trigger.own_reason);
  if (const auto thread = state.threads.find(trigger.tid); thread != state.threads.end()) {
    failure.path = thread->second.path;
    if (!thread->second.native.empty())
      failure.evidence.push_back("its native code was in " + thread->second.native);
  }
  for (const Mark& mark : state.marks) {
    if (mark.name != kFatalSignalName) continue;
    const std::string_view signal = text_arg(mark.args, "signal");
    const std::string_view file = text_arg(mark.args, "file");
    failure.signal = signal;
    failure.args = mark.args;
    failure.what = "died of " + signal_text(signal);
    add_if_any(failure.evidence, space_text(mark.args));
    if (!file.empty()) failure.evidence.push_back("it touched the mapped file " + short_text(file));
    // torch blames shared memory for every bus error in a worker.
    if (!file.empty() && text_arg(mark.args, "failure") == "truncated_file")
      failure.evidence.back() += " beyond its end, so the cause is not a lack of space";
    if (const std::uint32_t sender = mark.pid_in("sender"))
      failure.evidence.push_back(fmt::format("pid {} sent the signal", sender));
    failure.advice = advice_for_failure(mark.args);
    if (failure.advice.empty()) failure.advice = advice_for_signal(signal);
  }
  // A library's thread has no Python stack, but it works for the main one.
  if (const auto main = state.threads.find(failure.pid);
      failure.path.lines.empty() && main != state.threads.end() && !main->second.path.lines.empty())
    failure.evidence.push_back("meanwhile the main thread was in " + main->second.path.text());
  add(std::move(failure), state);
}

void FailureCollector::add_kill(Recording& recording, const LastState& state) {
  const RecordingInfo& info = recording.info();
  Failure failure = own_failure(recording, state, 0);
  failure.kind = Failure::Kind::kKill;
  failure.is_trigger = true;
  failure.time_ns = info.end_ns;
  failure.what = "was killed without warning, as by SIGKILL,";
  failure.advice = advice_for_signal("SIGKILL");
  const std::uint32_t tid = !state.open.empty() && state.threads.contains(state.open.back().tid)
                                ? state.open.back().tid
                                : info.pid;
  std::size_t told = 0;
  for (const auto& [other, thread] : state.threads) {
    if (other == tid) {
      failure.path = thread.path;
      if (thread.is_cut)
        failure.evidence.emplace_back(
            "its stack was hundreds of frames deep, so a recursion may have overflowed it");
    } else if (thread.was_running && info.end_ns - thread.seen_ns < kSecondNs && ++told <= 2) {
      failure.evidence.push_back("another thread was running" + thread.path.in_text());
    }
  }
  if (state.rss_bytes > 0 && state.rss_bytes < 1e18)
    failure.evidence.push_back("its resident memory, with files and contprof's ring, was " +
                               format_bytes(static_cast<std::uint64_t>(state.rss_bytes)));
  add(std::move(failure), state);
}

void FailureCollector::add_own(Recording& recording, const LastState& state) {
  add_exceptions(recording, state);
  const Trigger& trigger = recording.info().trigger;
  if (trigger.killed) {
    add_kill(recording, state);
  } else if (is_of_death(trigger) && !trigger.exception) {
    add_fatal_signal(recording, state);
  }
}

Failure* FailureCollector::process_failure(const Recording& on_host_of, std::uint32_t pid) {
  const auto found = std::ranges::find_if(failures, [&](const Failure& one) {
    const bool ends_process = one.kind != Failure::Kind::kException || one.tid == one.pid;
    return one.pid == pid && ends_process && one.recording->info().host == on_host_of.info().host;
  });
  return found != failures.end() ? &*found : nullptr;
}

// A parent learns a child's status, and a watcher its last stack, each in a mark of its own.
void FailureCollector::add_seen(Recording& recording, const LastState& state) {
  for (const Mark& mark : state.marks) {
    const std::uint32_t pid = mark.pid_in("pid");
    if ((mark.name != kProcessEndedName && mark.name != kOtherProcessName) || pid == 0) continue;
    Failure* failure = process_failure(recording, pid);
    if (failure == nullptr) {
      failure = &failures.emplace_back();
      failure->kind = Failure::Kind::kKill;
      failure->recording = &recording;
      failure->pid = pid;
      failure->time_ns = mark.time_ns;
      failure->who = fmt::format("the child process with pid {}", pid);
      failure->what = "was killed without warning,";
    }
    if (failure->has_own_recording && failure->kind != Failure::Kind::kKill) continue;
    if (const std::string_view program = text_arg(mark.args, "program");
        !failure->has_own_recording && !program.empty())
      failure->who = fmt::format("{} (pid {})", short_text(program), pid);
    if (!failure->has_own_recording && !mark.path.lines.empty()) failure->path = mark.path;
    if (const double seen_ns = number_arg(mark.args, "last_seen_ns").value_or(0);
        !failure->has_own_recording && seen_ns > 0 &&
        seen_ns < static_cast<double>(failure->time_ns))
      failure->time_ns = static_cast<std::int64_t>(seen_ns);
    const std::string_view signal = text_arg(mark.args, "signal");
    const std::optional<double> status = number_arg(mark.args, "status");
    if (!signal.empty()) {
      failure->signal = signal;
      failure->what = "was killed by " + signal_text(signal);
      failure->advice = advice_for_signal(signal);
      failure->is_ordinary = signal == "SIGTERM" || signal == "SIGINT";
      if (signal != "SIGKILL" && !failure->is_ordinary && signal != "SIGHUP")
        failure->kind = Failure::Kind::kSignal;
    } else if (status || number_arg(mark.args, "clean")) {
      failure->kind = Failure::Kind::kExit;
      failure->is_clean = status.value_or(0) == 0;
      failure->what = status ? fmt::format("exited with status {:g}", *status) : "has exited";
      failure->advice = "look at the code: that process exits while others still need it";
      failure->is_ordinary = !failure->has_own_recording;
    }
  }
}

void FailureCollector::add_senders(Recording& recording, const LastState& state) {
  for (const Mark& mark : state.marks) {
    Failure* victim =
        mark.name == kSignalSentName ? process_failure(recording, mark.pid_in("pid")) : nullptr;
    const std::string_view signal = text_arg(mark.args, "signal");
    if (victim == nullptr ||
        (victim->signal.empty() ? victim->kind != Failure::Kind::kKill
                                : victim->signal != signal) ||
        signal == "SIGSTOP" || mark.time_ns > victim->time_ns + 2 * kSecondNs) {
      continue;
    }
    victim->has_sender = true;
    if (victim->pid == recording.info().pid) {
      victim->path = mark.path;
      add_if_any(victim->evidence, fmt::format("it sent itself {}", short_text(signal)));
    } else {
      victim->is_deliberate = true;
      add_if_any(victim->evidence, fmt::format("{} sent it {}{}", process_name(recording),
                                               short_text(signal), mark.path.in_text()));
    }
    if (victim->kind != Failure::Kind::kKill) continue;
    victim->what = "was killed by " + signal_text(signal);
    victim->is_ordinary = signal == "SIGTERM" && !victim->has_own_recording;
    victim->advice = "look at the code that sent the signal";
  }
}

}  // namespace

bool is_of_death(const Trigger& trigger) {
  return trigger.kind == TriggerKind::kCrash || trigger.killed ||
         (trigger.recovered && trigger.kind == TriggerKind::kPeer);
}

Finding stopped_finding(const std::string& who, const CodePath& path) {
  Finding finding;
  finding.cause = Cause::kStopped;
  finding.verdict = Verdict::kStopped;
  finding.summary = who + " is stopped" + path.in_text();
  path.point(finding);
  finding.evidence = {"it does not run, as after SIGSTOP, in a debugger or in a frozen cgroup"};
  finding.advice = "send it SIGCONT, and look at what stopped it";
  return finding;
}

std::string Failure::text() const {
  std::string words = who + " " + what;
  if (!path.lines.empty()) return words + path.in_text();
  if (words.ends_with(',')) words.pop_back();
  return words;
}

Finding Failure::finding() const {
  Finding finding;
  finding.cause = kind == Kind::kKill ? Cause::kKilled : Cause::kCrash;
  finding.verdict = kind == Kind::kKill ? Verdict::kKilled : Verdict::kCrash;
  finding.summary = text();
  path.point(finding);
  finding.evidence = evidence;
  finding.advice = advice;
  const RecordingInfo& info = recording->info();
  if (is_distributed(info)) finding.ranks = {finding.rank.emplace(info.rank->rank)};
  return finding;
}

std::vector<Failure> failures_in(std::span<Recording> recordings) {
  std::vector<Recording*> read;
  for (Recording& recording : recordings) read.push_back(&recording);
  std::ranges::stable_sort(read, {}, [](const Recording* one) {
    const Trigger& trigger = one->info().trigger;
    return std::pair(!is_of_death(trigger),
                     is_of_death(trigger) ? trigger.time_ns : trigger.kind == TriggerKind::kPeer);
  });
  read.resize(std::min(read.size(), kMostReadForFailures));
  FailureCollector collector;
  std::vector<LastState> states;
  for (Recording* recording : read) collector.add_own(*recording, states.emplace_back(*recording));
  for (std::size_t i = 0; i < read.size(); ++i) collector.add_seen(*read[i], states[i]);
  for (std::size_t i = 0; i < read.size(); ++i) collector.add_senders(*read[i], states[i]);
  return std::move(collector.failures);
}

}  // namespace contprof::explain
