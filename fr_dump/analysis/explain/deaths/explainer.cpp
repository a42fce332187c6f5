// This names the first failure of an incident, and folds the others under it.
#include <fmt/core.h>

#include <algorithm>

#include "base/quantities.h"
#include "fr_dump/analysis/explain/common/failures.h"
#include "fr_dump/analysis/explain/memory/job_memory.h"
#include "fr_dump/analysis/explain/slow_span/waits.h"
#include "fr_dump/model/job_clock.h"
#include "fr_dump/model/wording.h"

namespace contprof::explain {
namespace {

// A failure that is further back than this is not taken for the cause of a later one.
constexpr std::int64_t kLongestLeadNs = 30 * kSecondNs;
constexpr std::int64_t kLongestOrdinaryLeadNs = 3 * kSecondNs;
// A process may learn of another's end before that is recorded.
constexpr std::int64_t kLateNewsNs = kSecondNs;
constexpr double kShortestLeadUpMs = 700;
constexpr std::size_t kMostFolded = 4;

// The failures are in order of time, on one clock.
const Failure& first_cause(const std::vector<Failure>& failures,
                           const std::vector<std::int64_t>& times) {
  const std::size_t first =
      std::ranges::find(failures, true, &Failure::is_trigger) - failures.begin();
  const Failure& trigger = failures[first];
  if (!trigger.is_effect) return trigger;
  const Failure* best = &trigger;
  const auto merit = [&trigger](const Failure& one) {
    return std::tuple(!one.is_effect, one.pid == trigger.blames_pid, !one.is_ordinary,
                      !one.is_clean);
  };
  for (std::size_t i = 0; i < failures.size(); ++i) {
    const Failure& one = failures[i];
    const std::int64_t lead_ns = times[first] - times[i];
    // The survivors of a failure are ended on purpose.
    if (lead_ns < (one.is_deliberate && one.is_ordinary ? 0 : -kLateNewsNs)) continue;
    if (lead_ns > (one.is_ordinary ? kLongestOrdinaryLeadNs : kLongestLeadNs)) continue;
    if (!one.is_effect && merit(one) > merit(*best)) best = &one;
  }
  return *best;
}

void fold_others(const std::vector<Failure>& failures, const std::vector<std::int64_t>& times,
                 const Failure& first, Finding& finding) {
  const std::int64_t first_ns = times[&first - failures.data()];
  std::vector<std::string> alike;
  std::size_t told = 0;
  for (std::size_t i = 0; i < failures.size(); ++i) {
    const Failure& one = failures[i];
    const std::int64_t later_ns = times[i] - first_ns;
    const bool is_routine =
        one.is_ordinary &&
        (later_ns < -kLongestOrdinaryLeadNs || one.is_deliberate || (one.is_clean && later_ns > 0));
    if (&one == &first || is_routine || later_ns < -kLongestLeadNs) continue;
    if (one.what == first.what && one.path.lines == first.path.lines) {
      alike.push_back(one.who);
      if (one.has_own_recording && is_distributed(one.recording->info()))
        finding.ranks.push_back(one.recording->info().rank->rank);
    } else if (++told <= kMostFolded) {
      finding.evidence.push_back(fmt::format("{} {}, {}", format_ms(to_ms(std::abs(later_ns))),
                                             later_ns < 0 ? "earlier" : "later", one.text()));
      if (one.path.lines.size() > 1)
        finding.evidence.back() += ", from " + place_text(one.path.lines[1]);
    }
  }
  if (!alike.empty())
    finding.evidence.push_back(listed(alike, kMostFolded) + " failed in the same way as the first");
  if (told > kMostFolded)
    finding.evidence.push_back(counted(told - kMostFolded, "more failure") + " followed");
  std::ranges::sort(finding.ranks);
  finding.ranks.erase(std::unique(finding.ranks.begin(), finding.ranks.end()), finding.ranks.end());
}

// A timeout, or a kill by a watchdog, comes of what the thread had long been doing.
void add_lead_up(std::span<Recording> recordings, const Failure& failure, Finding& finding) {
  if (!failure.has_own_recording) return;
  const std::uint32_t tid = failure.tid != 0 ? failure.tid : failure.pid;
  const std::optional<Finding> stay =
      explain_stay(recordings, *failure.recording, tid, failure.time_ns);
  if (!stay || stay->ms < kShortestLeadUpMs) return;
  finding.ms = stay->ms;
  finding.evidence.push_back(
      fmt::format("its last {} went in this: {}", format_ms(stay->ms), stay->summary));
  if (stay->behind) std::ranges::copy(stay->evidence, std::back_inserter(finding.evidence));
}

// Then the kill is how someone ended the trouble, and the trouble is what has to be explained.
bool ends_earlier_trouble(std::span<const Recording> recordings, const JobClock& clock,
                          const Failure& failure, std::int64_t time_ns) {
  return failure.kind == Failure::Kind::kKill &&
         std::ranges::any_of(recordings, [&](const Recording& one) {
           const Trigger& trigger = one.info().trigger;
           return trigger.subject && !is_of_death(trigger) &&
                  (trigger.subject->unfinished || failure.is_deliberate) &&
                  trigger.time_ns + clock.shift_of(one.info()).ns < time_ns - 100 * kMsNs;
         });
}

// Watchdogs abort, and schedulers kill, the ranks of a job that hangs.
bool is_own_fault(const Failure& failure) {
  const bool is_fault_signal = failure.kind == Failure::Kind::kSignal && !failure.signal.empty() &&
                               failure.signal != "SIGABRT";
  return !failure.is_effect && (failure.kind == Failure::Kind::kException || is_fault_signal);
}

// Any fault of the job but a dead rank is what killed the process.
bool says_more_than(const Explanation& job, const Failure& first, const Finding& finding) {
  if (job.verdict == Verdict::kNoDump || job.verdict == Verdict::kAllEntered)
    return is_own_fault(first);
  if (job.verdict != Verdict::kDead) return false;
  const Finding& of_job = job.findings.front();
  return of_job.rank == finding.rank ? finding.where || !of_job.where : !first.is_effect;
}

// A rank that is dead keeps the verdict `dead`.
void take_over(const Explanation& job, Explanation& answer) {
  const Finding& of_job = job.findings.front();
  Finding& finding = answer.findings.front();
  if (job.verdict == Verdict::kDead && of_job.rank == finding.rank) {
    answer.verdict = finding.verdict = Verdict::kDead;
    finding.collective = of_job.collective;
    finding.ms = std::max(finding.ms, of_job.ms);
    if (of_job.collective)
      finding.evidence.insert(finding.evidence.begin(), {of_job.summary, of_job.evidence.front()});
  }
  answer.findings.insert(answer.findings.end(), job.findings.begin() + 1, job.findings.end());
  answer.notes = job.notes;
  answer.has_earlier = true;
}

}  // namespace

std::optional<Explanation> explain_death(const Question& question) {
  const auto is_dead = [](const Recording& one) { return is_of_death(one.info().trigger); };
  if (std::ranges::none_of(question.recordings, is_dead)) return std::nullopt;
  const JobClock clock(question.recordings);
  const auto job_time = [&clock](const Failure& one) {
    return one.time_ns + clock.shift_of(one.recording->info()).ns;
  };
  std::vector<Failure> failures = failures_in(question.recordings);
  if (std::ranges::none_of(failures, &Failure::is_trigger)) return std::nullopt;
  std::ranges::stable_sort(failures, {}, job_time);
  std::vector<std::int64_t> times;
  std::ranges::transform(failures, std::back_inserter(times), job_time);

  const Failure& first = first_cause(failures, times);
  Explanation answer;
  answer.asides = {"later, " + first.text()};
  if (ends_earlier_trouble(question.recordings, clock, first, job_time(first))) return answer;
  Finding finding = finding_with_memory(question.recordings, first);
  const bool follows_fault =
      !question.earlier.empty() && question.earlier.back().priority == Priority::kFault;
  if (follows_fault && !says_more_than(question.earlier.back(), first, finding)) {
    if (finding.where) answer.notes = {"besides, " + first.text()};
    return answer;
  }
  if (finding.cause != Cause::kMemory) add_lead_up(question.recordings, first, finding);
  fold_others(failures, times, first, finding);
  answer.lead_with({std::move(finding)}, Priority::kFault);
  answer.incident = question.ranks.incident.empty() ? first.recording->info().trigger.incident
                                                    : question.ranks.incident;
  answer.weight = first.is_effect && !follows_fault ? -1 : 1;
  if (follows_fault) take_over(question.earlier.back(), answer);
  return answer;
}

}  // namespace contprof::explain
