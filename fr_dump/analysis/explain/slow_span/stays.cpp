// A stay is the time since a thread came to the function that it is in. These explain it where no
// span says what is late: in a rank that others wait for, and in a process that has no spans.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/quantities.h"
#include "fr_dump/analysis/explain/common/last_state.h"
#include "fr_dump/analysis/explain/common/routine.h"
#include "fr_dump/analysis/explain/slow_span/waits.h"

namespace contprof::explain {
namespace {

constexpr std::int64_t kLongestStayNs = 60 * kSecondNs;
constexpr std::int64_t kShortestStayNs = 700 * kMsNs;

// A loop that polls is now and then seen elsewhere.
std::optional<Period> stay_in(const Thread& thread, std::int64_t end_ns) {
  constexpr std::int64_t kLongestAbsenceNs = 50 * kMsNs;
  const std::vector<Sample>& samples = thread.samples.items;
  auto last = thread.samples.after(end_ns - kLongestAbsenceNs);
  if (last == samples.end() && !samples.empty()) --last;
  if (last == samples.end() || last->stack == nullptr) return std::nullopt;
  Period stay{last->time.begin_ns, std::min(end_ns, last->time.end_ns)};
  for (auto at = std::make_reverse_iterator(last); at != samples.rend(); ++at) {
    if (stay.begin_ns - at->time.end_ns > kLongestAbsenceNs) break;
    if (at->stack != nullptr && is_same_line(at->stack->line(), last->stack->line()))
      stay.begin_ns = at->time.begin_ns;
  }
  return stay.ns() >= kShortestStayNs ? std::optional(stay) : std::nullopt;
}

// A rank that has broken its own stall rule hangs, wherever that is.
void word_as_routine(const Question& question, Explanation& answer) {
  Finding& finding = answer.findings.front();
  if (answer.verdict != Verdict::kLate || finding.ranks.size() != 1 || !finding.collective) return;
  const auto origin = std::ranges::find(question.ranks.used, finding.ranks[0], &Origin::rank);
  if (origin == question.ranks.used.end()) return;
  const auto process = std::ranges::find(question.recordings, origin->file, &Recording::path);
  if (process == question.recordings.end() || process->info().trigger.kind == TriggerKind::kStall ||
      finding.behind == Cause::kDeadlock) {
    return;
  }
  const std::int64_t end_ns = process->info().end_ns;
  const std::string_view work = routine_work_during(
      *process, {end_ns - std::llround(std::clamp(finding.ms, 100.0, 1e9) * 1e6), end_ns});
  if (work.empty()) return;
  answer.summary = finding.summary =
      fmt::format("rank {} is {}{}, and the others have waited for it for {} in {} #{} of group {}",
                  origin->rank, work, finding.where ? " in " + place_text(*finding.where) : "",
                  format_ms(finding.ms), short_text(finding.collective->kind),
                  finding.collective->sequence, short_text(finding.collective->group));
  finding.advice = kRoutineAdvice;
}

}  // namespace

std::optional<Finding> explain_stay(std::span<Recording> processes, Recording& process,
                                    std::uint32_t tid, std::int64_t end_ns) {
  const std::shared_ptr<const WindowData> window =
      read_window(process, IntervalSet({end_ns - kLongestStayNs, end_ns}), /*with_detail=*/false);
  const std::optional<Period> stay = stay_in(window->thread(tid), end_ns);
  if (!stay) return std::nullopt;
  SpanAnalysis analysis = analyse_thread(window, tid, IntervalSet(*stay));
  analysis.subject.slow.flags = kUnfinished;
  // What other threads did before the stay tells where they usually are.
  const Period before{std::max(stay->begin_ns - 10 * kSecondNs, window->sampled.hull().begin_ns),
                      stay->begin_ns};
  if (before.ns() > 0) analysis.subject.baseline = {{.time = before, .tid = tid}};
  std::vector<Finding> findings = follow_waits(processes, process, analysis);
  return findings.empty() ? std::nullopt : std::optional(std::move(findings.front()));
}

std::optional<Explanation> explain_stuck_rank(const Question& question) {
  if (question.earlier.empty()) return std::nullopt;
  Explanation answer = question.earlier.back();
  if (answer.verdict != Verdict::kLate && answer.verdict != Verdict::kSkipped &&
      answer.verdict != Verdict::kMismatch && answer.verdict != Verdict::kCycle) {
    return std::nullopt;
  }
  Finding& finding = answer.findings.front();
  std::size_t read = 0;
  for (const Origin& origin : question.ranks.used) {
    const auto process = std::ranges::find(question.recordings, origin.file, &Recording::path);
    const bool is_culprit = origin.rank == finding.rank;
    // The line at which the others wait tells too, and one of them stands for all.
    if (process == question.recordings.end() || (!is_culprit && ++read > 1)) continue;
    const RecordingInfo& info = process->info();
    const std::optional<Finding> stay =
        explain_stay(question.recordings, *process, info.pid, info.end_ns);
    if (!stay ||
        (is_culprit && finding.where &&
         stay->via.value_or(stay->where.value_or(CodeLine())).file != finding.where->file &&
         !stay->behind))
      continue;
    finding.evidence.push_back(
        fmt::format("the main thread of rank {} is {}", origin.rank, summary_with_callers(*stay)));
    if (!is_culprit || stay->cause == Cause::kCollective) continue;
    finding.behind = stay->behind.value_or(stay->cause);
    if (finding.callers.empty() && stay->where == finding.where) finding.callers = stay->callers;
    std::ranges::copy(stay->evidence, std::back_inserter(finding.evidence));
    if (!stay->advice.empty()) finding.advice = stay->advice;
  }
  word_as_routine(question, answer);
  answer.has_earlier = true;
  return answer;
}

std::optional<Explanation> explain_stuck_process(const Question& question) {
  if (question.recordings.empty() || !question.request.empty()) return std::nullopt;
  Recording& process = question.recordings.front();
  const RecordingInfo& info = process.info();
  const TriggerKind kind = info.trigger.kind;
  if (kind != TriggerKind::kSignal && kind != TriggerKind::kExternal && kind != TriggerKind::kCall)
    return std::nullopt;
  Explanation answer;
  answer.incident = info.trigger.incident;
  if (info.trigger.stopped) {
    answer.lead_with(
        {stopped_finding(process_name(process), LastState(process).threads[info.pid].path)},
        Priority::kFault);
    return answer;
  }
  const Explanation& of_spans = question.earlier.back();
  if (of_spans.comparison && of_spans.comparison->subject.unfinished && !of_spans.findings.empty())
    return std::nullopt;
  std::optional<Finding> stay = explain_stay(question.recordings, process, info.pid, info.end_ns);
  // A main thread may rightly wait all day, so beside spans only a wait that cannot end is news.
  if (!stay || (of_spans.comparison && stay->verdict != Verdict::kDeadlock)) return std::nullopt;
  const bool is_fault = stay->verdict != Verdict::kSlow;
  if (!is_fault) {
    answer.summary =
        fmt::format("there is no span or step to compare; for {} the main thread has been {}",
                    format_ms(stay->ms), stay->summary);
    answer.notes = stay->evidence;
    answer.notes.emplace_back(
        "mark the work with contprof.span() or contprof.step() to have it compared");
    answer.weight = 2;
    return answer;
  }
  answer.lead_with({std::move(*stay)}, Priority::kFault);
  return answer;
}

}  // namespace contprof::explain
