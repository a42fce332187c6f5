#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/quantities.h"
#include "fr_dump/analysis/explain/pace/change.h"
#include "fr_dump/analysis/explain/ranks/balance.h"
#include "fr_dump/analysis/explain/slow_span/waits.h"

namespace contprof::explain {
namespace {
namespace slowing {

std::string since_text(const PaceChange& change) {
  const double seconds = Period{change.since_ns, change.recording.info().end_ns}.seconds();
  const bool has_number = change.subject.category == Category::kStep && change.since_number != 0;
  return fmt::format("{} {}{} before the recording ends",
                     change.is_drift ? "little by little since" : "since",
                     has_number ? fmt::format("about step {}, ", change.since_number) : "",
                     format_long_time(seconds));
}

std::string headline(const PaceChange& change) {
  const SlowSpan& subject = change.subject;
  const double ms = mean_ms(subject.group);
  return fmt::format(
      "{} become {:.0f}% slower, {}: {} against a usual {}{}",
      subject.category == Category::kStep ? "steps have"
                                          : '"' + short_text(subject.name) + "\" has",
      100 * (ms / subject.usual_ms - 1), since_text(change), format_ms(ms),
      format_ms(subject.usual_ms),
      subject.likeness.empty() ? "" : ", for the same " + short_text(subject.likeness));
}

// All ranks are slow when one is, and only that one's dump shows why.
Recording* move_to_slow_rank(std::span<Recording> recordings, const Imbalance& imbalance,
                             PaceChange& change) {
  const JobClock clock(recordings);
  for (Recording& other : recordings) {
    if (!is_distributed(other.info()) || other.info().rank->rank != imbalance.finding.rank)
      continue;
    const std::int64_t shift_ns =
        clock.shift_of(change.recording.info()).ns - clock.shift_of(other.info()).ns;
    std::optional<PaceChange> its = read_change(other, change.since_ns + shift_ns);
    if (!its) its = find_change(other);
    if (!its || mean_ms(its->subject.group) <= its->subject.usual_ms) continue;
    its->since_number = change.since_number;
    change = std::move(*its);
    return &other;
  }
  return nullptr;
}

void add_imbalance(const Imbalance& imbalance, double extra_ms, std::vector<Finding>& findings) {
  Finding& first = findings.front();
  if (!imbalance.finding.rank) {
    const auto waits = std::ranges::find(findings, Cause::kCollective, &Finding::cause);
    Finding turns = imbalance.finding;
    turns.ms = waits != findings.end() ? waits->ms : 0;
    if (turns.ms < extra_ms / 4) return;
    findings.erase(waits);
    findings.insert(findings.begin(), std::move(turns));
  } else if (first.rank == imbalance.finding.rank && first.cause != Cause::kCollective) {
    first.summary = fmt::format("on rank {} alone, {}", *first.rank, first.summary);
    first.evidence.insert(first.evidence.begin(),
                          {imbalance.finding.summary, imbalance.finding.evidence.front()});
    if (!imbalance.reason.empty()) first.advice = imbalance.finding.advice;
  }
}

Explanation explain_change(std::span<Recording> recordings, Recording* process, PaceChange change) {
  std::optional<Imbalance> imbalance;
  if (is_distributed(process->info()))
    imbalance = find_imbalance(recordings, (process->info().end_ns - change.since_ns) / 10 * 8);
  if (imbalance &&
      imbalance->finding.ms < (mean_ms(change.subject.group) - change.subject.usual_ms) / 4)
    imbalance.reset();
  if (Recording* slow = imbalance ? move_to_slow_rank(recordings, *imbalance, change) : nullptr)
    process = slow;

  const SlowSpan& subject = change.subject;
  const double ms = mean_ms(subject.group);
  std::vector<Finding> findings =
      follow_waits(recordings, *process, analyse_group(change.recording, subject));
  if (findings.empty()) {
    findings.emplace_back().cause = Cause::kSlowdown;
    findings.back().ms = ms - subject.usual_ms;
    findings.back().summary = "no one part of it stands out";
  }
  if (imbalance) add_imbalance(*imbalance, ms - subject.usual_ms, findings);
  for (Finding& finding : findings) finding.verdict = Verdict::kSlowdown;
  findings.front().evidence.push_back(
      fmt::format("this is a slowdown {}; the mean of {} earlier ones is compared with that of {} "
                  "later ones",
                  since_text(change), subject.baseline.size(), subject.group.size()));

  Explanation answer;
  answer.lead_with(std::move(findings), Priority::kSlow);
  answer.summary = headline(change);
  answer.asides = {"besides, " + answer.summary};
  answer.incident = process->info().trigger.incident;
  answer.weight = (ms - subject.usual_ms) * change.slow_count;
  const Range& typical = subject.slow;
  Comparison& comparison = answer.comparison.emplace();
  comparison = {{std::string(traits(subject.category).name), subject.name, "", typical.tid,
                 typical.time.begin_ns, typical.time.end_ns},
                {},
                ms,
                static_cast<std::size_t>(process - recordings.data()),
                subject.usual_ms,
                subject.baseline_count,
                {}};
  if (!change.has_kept_baseline) {
    for (const Range& healthy : subject.baseline)
      comparison.baseline.push_back({healthy.tid, healthy.time});
  }
  if (!subject.unlikeness.empty())
    answer.notes.push_back("the size " + short_text(subject.unlikeness) +
                           " has changed too, so that may be why");
  return answer;
}

// What is open and late, or far beyond even the new pace, is another matter. A leak slows steps
// too.
bool goes_first(const Explanation& earlier, const PaceChange& change, bool broke_rule) {
  if (earlier.verdict == Verdict::kMemory) return true;
  if (!earlier.comparison || earlier.findings.empty()) return false;
  const double ms = mean_ms(change.subject.group);
  if (earlier.comparison->subject.unfinished) return earlier.comparison->ms > 2 * ms;
  return broke_rule && (earlier.comparison->ms > 1.5 * ms || ms > 2 * change.subject.usual_ms);
}

}  // namespace slowing
}  // namespace

std::optional<Explanation> explain_slowdown(const Question& question) {
  if (question.recordings.empty() || !question.request.empty()) return std::nullopt;
  Recording& process = *std::ranges::min_element(question.recordings, {}, [](const Recording& one) {
    return std::pair(one.info().trigger.kind != TriggerKind::kSlowdown,
                     one.info().trigger.kind == TriggerKind::kPeer);
  });
  const Trigger& trigger = process.info().trigger;
  if (trigger.kind == TriggerKind::kStall) return std::nullopt;
  const bool has_fired = trigger.kind == TriggerKind::kSlowdown;
  std::optional<PaceChange> change = read_change(process);
  if (!change) change = find_change(process);
  if (!change || change->subject.usual_ms <= 0 ||
      mean_ms(change->subject.group) <= change->subject.usual_ms) {
    if (!has_fired) return std::nullopt;
    Finding finding;
    finding.cause = Cause::kSlowdown;
    finding.verdict = Verdict::kSlowdown;
    finding.summary = short_text(trigger.reason, 300);
    finding.evidence = {"the dump holds too little of them to tell what differs"};
    finding.advice = "give the recorder a longer window, or a larger buffer";
    Explanation answer;
    answer.lead_with({finding}, Priority::kSlow);
    answer.weight = HUGE_VAL;
    answer.incident = trigger.incident;
    return answer;
  }
  const bool is_aside =
      !has_fired && std::ranges::any_of(question.earlier, [&](const Explanation& earlier) {
        return slowing::goes_first(earlier, *change, trigger.subject.has_value());
      });
  if (is_aside) {
    Explanation aside;
    aside.weight = -1;
    aside.asides = {"besides, " + slowing::headline(*change)};
    return aside;
  }
  Explanation answer = slowing::explain_change(question.recordings, &process, std::move(*change));
  if (has_fired) answer.weight = HUGE_VAL;
  return answer;
}

}  // namespace contprof::explain
