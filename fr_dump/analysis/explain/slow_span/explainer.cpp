#include "fr_dump/analysis/explain/slow_span/explainer.h"

#include <algorithm>

#include "fr_dump/analysis/explain/ranks/explain.h"
#include "fr_dump/analysis/explain/slow_span/inquest.h"
#include "fr_dump/analysis/explain/slow_span/slowest.h"
#include "fr_dump/model/wording.h"

namespace contprof::causes {
namespace {

constexpr std::size_t kMostSurveyed = 64;
// For a range that a rule or the user has picked.
constexpr double kLeastOfTriggerMs = 0.05;
constexpr double kLeastOfRequestMs = 15;
// A first range that is this much slower is worth explaining, though it may be warming up.
constexpr double kSlowWarmUpMs = 250;
// Nobody asked about a range that only lost its CPU for a moment.
constexpr double kPlainStarvationMs = 100;

struct Pick {
  enum class Why : std::uint8_t { kWarmUp, kSlowest, kTrigger, kRequest };

  Process* process = nullptr;
  Case subject;
  Why why = Why::kSlowest;
  bool is_slow = false;
  double limit_ms = 0;

  auto merit() const { return std::tuple(is_slow, why, subject.extra_ms()); }
};

void pick_in(Process& process, const std::string& request, std::vector<Pick>& picks,
             std::string& some_id) {
  const Survey survey = survey_of(process, request);
  const std::optional<Subject>& breach = process.info().trigger.subject;
  const auto limit_for = [&](const Chosen& chosen) {
    return survey.triggering && survey.triggering->series == chosen.series && breach &&
                   chosen.range.ms() > breach->limit_ms
               ? breach->limit_ms
               : 0;
  };
  if (!request.empty()) {
    if (!survey.some_id.empty()) some_id = survey.some_id;
    if (!survey.requested) return;
    const Case subject = case_of(*survey.requested, limit_for(*survey.requested));
    picks.push_back({&process, subject, Pick::Why::kRequest, subject.stands_out(kLeastOfRequestMs),
                     limit_for(*survey.requested)});
  } else if (survey.triggering) {
    const Case subject = case_of(*survey.triggering, limit_for(*survey.triggering));
    const bool is_slow = subject.extra_ms() >=
                         std::max({kLeastOfTriggerMs, subject.usual_ms / 4, 2 * subject.spread_ms});
    picks.push_back(
        {&process, subject, Pick::Why::kTrigger, is_slow, limit_for(*survey.triggering)});
  } else {
    const Slowest slowest = find_slowest(survey, process.info());
    if (slowest.worst)
      picks.push_back({&process, *slowest.worst, Pick::Why::kSlowest, slowest.is_slow});
    if (slowest.warm_up) {
      const bool is_slow = !is_distributed(process.info()) && slowest.warm_up->peer_count != 0 &&
                           slowest.warm_up->extra_ms() >= kSlowWarmUpMs;
      picks.push_back({&process, *slowest.warm_up, Pick::Why::kWarmUp, is_slow});
    }
  }
}

// The best first.
std::vector<Pick> picks_in(std::span<Process> processes, const std::string& request) {
  std::vector<Pick> picks;
  std::string some_id;
  const bool has_breach = std::ranges::any_of(
      processes, [](const Process& one) { return one.info().trigger.subject.has_value(); });
  std::size_t surveyed = 0;
  for (const bool with_breach : {true, false}) {
    if (request.empty() && has_breach && !picks.empty()) break;
    for (Process& process : processes) {
      if (process.info().trigger.subject.has_value() != with_breach) continue;
      if (!request.empty() || ++surveyed <= kMostSurveyed)
        pick_in(process, request, picks, some_id);
    }
  }
  if (picks.empty() && !request.empty()) {
    throw NoSuchRequest("no span has the id " + short_text(request) +
                        (some_id.empty() ? "; none has an id, which span(name, id=...) gives it"
                                         : "; the last one has the id " + short_text(some_id)));
  }
  std::ranges::stable_sort(picks, std::greater(), &Pick::merit);
  return picks;
}

Subject subject_of(const Pick& pick, const Scene& scene) {
  const Range& slow = pick.subject.slow;
  Subject subject{std::string(traits(pick.subject.category).name),
                  pick.subject.name,
                  "",
                  slow.tid,
                  slow.time.begin_ns,
                  slow.time.end_ns,
                  (slow.flags & kUnfinished) != 0,
                  pick.limit_ms};
  for (const Named& span : scene.thread(slow.tid).spans) {
    if (span.time.begin_ns == slow.time.begin_ns && span.label->name == subject.name)
      subject.args = span.label->detail;
  }
  return subject;
}

std::string title_of(const Pick& pick, const Subject& subject) {
  std::string title = short_text(subject.name);
  const std::string args = " " + subject.args;
  if (pick.subject.category == Category::kStep) {
    title = fmt::format("step {}", pick.subject.slow.number);
  } else if (const std::size_t id = args.find(" id="); id != std::string::npos) {
    title += " " + short_text(args.substr(id + 4, args.find(' ', id + 4) - id - 4), 60);
  }
  const RecordingInfo& info = pick.process->info();
  return is_distributed(info) ? fmt::format("{} of rank {}", title, info.rank->rank) : title;
}

std::string headline(const Pick& pick, const Subject& subject, bool is_slow) {
  const Case& one = pick.subject;
  const std::string took =
      fmt::format("{} {} {}", title_of(pick, subject),
                  subject.unfinished ? "has been open for" : "took", format_ms(one.slow.ms()));
  const std::string peers =
      one.peer_count == 0
          ? "there is no healthy one to compare it with"
          : fmt::format(
                "{}{} is {}",
                one.peer_count == 1 ? "the other"
                                    : fmt::format("the median of {} others", one.peer_count),
                one.likeness.empty() ? "" : " with " + one.likeness, format_ms(one.usual_ms));
  if (is_slow) return took + "; " + peers;
  return fmt::format("nothing stands out: {}{}; {}",
                     pick.why <= Pick::Why::kSlowest ? "at worst, " : "", took, peers);
}

Explanation explain_pick(std::span<Process> processes, const Pick& pick) {
  const Examination found = examine(*pick.process, pick.subject);
  const Case& one = found.subject;
  Explanation explanation;
  const bool is_noise = pick.why <= Pick::Why::kSlowest && !found.shares.empty() &&
                        one.peer_count != 0 &&
                        found.shares.front().blame.cause == Cause::kCpuStarved &&
                        found.shares.front().ms < kPlainStarvationMs;
  if (pick.is_slow && !is_noise)
    explanation.findings = Inquest(processes).findings_of(*pick.process, found);
  Comparison& comparison = explanation.comparison.emplace();
  comparison = {subject_of(pick, *found.scene),
                static_cast<std::size_t>(pick.process - processes.data()),
                one.slow.ms(),
                one.usual_ms,
                one.peer_count,
                one.likeness,
                {},
                {}};
  for (const Range& peer : one.peers) {
    comparison.peers.push_back(peer.time);
    comparison.peer_tids.push_back(peer.tid);
  }
  const bool is_slow = !explanation.findings.empty();
  explanation.verdict = is_slow ? "slow" : "healthy";
  explanation.summary = headline(pick, comparison.subject, is_slow);
  explanation.incident = pick.process->info().trigger.incident;
  if (!one.unlikeness.empty())
    explanation.notes.push_back("no healthy one is of its size: " + one.unlikeness);
  if (one.slow_too != 0)
    explanation.notes.push_back(fmt::format("{} more of that name took over {} too", one.slow_too,
                                            format_ms(pick.limit_ms)));
  if (is_slow && pick.why == Pick::Why::kWarmUp)
    explanation.notes.emplace_back("it was among the first, so this may be warming up");
  return explanation;
}

// When one rank is late, all are slow. One that waited can tell both what for, and why.
Explanation explain_best(std::span<Process> processes, const std::vector<Pick>& picks) {
  const Pick& best = picks.front();
  Explanation explanation = explain_pick(processes, best);
  if (explanation.findings.empty() || explanation.findings.front().cause == "collective" ||
      !is_distributed(best.process->info())) {
    return explanation;
  }
  const auto waiter = std::ranges::find_if(picks, [&best](const Pick& other) {
    return other.is_slow && other.process != best.process &&
           is_distributed(other.process->info()) && other.subject.name == best.subject.name;
  });
  if (waiter == picks.end()) return explanation;
  Explanation of_waiter = explain_pick(processes, *waiter);
  const bool agrees = !of_waiter.findings.empty() &&
                      of_waiter.findings.front().rank == explanation.findings.front().rank &&
                      (explanation.findings.size() == 1 ||
                       explanation.findings[1].ms < explanation.findings[0].ms / 4);
  return agrees ? of_waiter : explanation;
}

// Whatever else is slow or stuck comes of it.
std::optional<Finding> gpu_error_among(std::span<Process> processes) {
  for (const Process& process : processes) {
    const RecordingInfo& info = process.info();
    if (info.trigger.kind != TriggerKind::kGpuError) continue;
    Finding finding;
    finding.cause = finding.verdict = "gpu_error";
    finding.summary = info.trigger.reason;
    finding.evidence = {fmt::format("it was reported to pid {} on {}", info.pid, info.host)};
    if (info.rank) finding.ranks = {finding.rank.emplace(info.rank->rank)};
    return finding;
  }
  return std::nullopt;
}

}  // namespace
}  // namespace contprof::causes

namespace contprof {

bool is_hang(const Explanation& of_job) {
  return !of_job.findings.empty() && of_job.verdict != "straggler";
}

Explanation explain_processes(std::span<Process> processes, const std::string& request,
                              Explanation of_job) {
  if (const auto error = causes::gpu_error_among(processes); error && request.empty()) {
    of_job.verdict = error->verdict;
    of_job.summary = error->summary;
    of_job.findings.insert(of_job.findings.begin(), *error);
    if (of_job.incident.empty()) of_job.incident = processes.front().info().trigger.incident;
  }
  if (request.empty() && is_hang(of_job)) return of_job;
  const std::vector<causes::Pick> picks = causes::picks_in(processes, request);
  const bool has_ranks = !of_job.used.empty();
  if (picks.empty()) {
    if (has_ranks && !of_job.summary.empty()) return of_job;
    of_job.verdict = "unexplained";
    of_job.summary =
        "there is no span or step to explain; mark the work with contprof.span() or "
        "contprof.step()";
    return of_job;
  }

  Explanation explanation = causes::explain_best(processes, picks);
  // A steady straggler is in the peers too, so subtracting them cannot find it.
  const bool adds_to_job = !explanation.findings.empty() &&
                           (of_job.findings.empty() ||
                            (explanation.comparison && explanation.comparison->peer_count != 0 &&
                             explanation.findings.front().ms > 2 * of_job.findings.front().ms));
  if (has_ranks && request.empty() && !adds_to_job && !of_job.summary.empty()) {
    of_job.comparison = std::move(explanation.comparison);
    if (explanation.findings.empty())
      of_job.notes.push_back("among the spans, " + explanation.summary);
    return of_job;
  }
  for (const Finding& straggler : of_job.findings)
    explanation.notes.push_back("besides, " + straggler.summary);
  for (const causes::Pick& pick : picks) {
    if (pick.why != causes::Pick::Why::kWarmUp || !explanation.findings.empty() ||
        &pick == picks.data())
      continue;
    explanation.notes.push_back(fmt::format("left out as warming up: an early \"{}\" that took {}",
                                            short_text(pick.subject.name),
                                            format_ms(pick.subject.slow.ms())));
    break;
  }
  explanation.world_size = of_job.world_size;
  explanation.used = std::move(of_job.used);
  explanation.namesakes = std::move(of_job.namesakes);
  explanation.missing_ranks = std::move(of_job.missing_ranks);
  if (has_ranks)
    explanation.notes.insert(explanation.notes.end(), of_job.notes.begin(), of_job.notes.end());
  return explanation;
}

Explanation explain_processes(std::span<Process> processes, const std::string& request) {
  Inquiry inquiry;
  for (Process& process : processes) inquiry.add_process(process);
  return explain_processes(processes, request, inquiry.explain());
}

}  // namespace contprof
