#include <fmt/core.h>

#include <algorithm>

#include "fr_dump/analysis/explain/slow_span/baseline.h"
#include "fr_dump/analysis/explain/slow_span/waits.h"
#include "recorder/pace/phases.h"

namespace contprof::explain {
namespace {

constexpr std::size_t kMostIndexed = 64;
// For a range that a rule or the user has picked.
constexpr double kLeastOfTriggerMs = 0.05;
constexpr double kLeastOfRequestMs = 15;
// A first range that is this much slower is worth explaining, though it may be warming up.
constexpr double kSlowWarmUpMs = 250;
// Nobody asked about a range that only lost its CPU for a moment.
constexpr double kPlainStarvationMs = 100;

struct Pick {
  enum class Why : std::uint8_t { kWarmUp, kSlowest, kTrigger, kRequest };

  Recording* process = nullptr;
  SlowSpan subject;
  Why why = Why::kSlowest;
  bool is_slow = false;
  double limit_ms = 0;

  auto merit() const { return std::tuple(is_slow, why, subject.is_late_now(), subject.extra_ms()); }
  bool broke_rule() const {
    return why == Why::kTrigger || subject.slow.broke_rule ||
           (limit_ms > 0 && subject.slow.ms() > limit_ms);
  }
};

void pick_in(Recording& process, const std::string& request, std::vector<Pick>& picks,
             std::string& some_id) {
  const SpanIndex index = index_spans(process, request);
  const std::optional<Subject>& breach = process.info().trigger.subject;
  const auto limit_for = [&](const Chosen& chosen) {
    return index.triggering && index.triggering->series == chosen.series && breach
               ? breach->limit_ms
               : 0;
  };
  if (!request.empty()) {
    if (!index.some_id.empty()) some_id = index.some_id;
    if (!index.requested) return;
    const SlowSpan subject = with_baseline(*index.requested, limit_for(*index.requested));
    const double limit_ms = limit_for(*index.requested);
    const bool is_slow = subject.stands_out(kLeastOfRequestMs) || subject.slow.broke_rule ||
                         (limit_ms > 0 && subject.slow.ms() > limit_ms);
    picks.push_back({&process, subject, Pick::Why::kRequest, is_slow, limit_ms});
  } else if (index.triggering) {
    const SlowSpan subject = with_baseline(*index.triggering, limit_for(*index.triggering));
    picks.push_back({&process, subject, Pick::Why::kTrigger, true, limit_for(*index.triggering)});
  } else {
    const Slowest slowest = find_slowest(index, process.info());
    if (slowest.worst)
      picks.push_back({&process, *slowest.worst, Pick::Why::kSlowest, slowest.is_slow});
    if (slowest.warm_up) {
      const bool is_slow = !is_distributed(process.info()) &&
                           slowest.warm_up->baseline_count != 0 &&
                           slowest.warm_up->extra_ms() >= kSlowWarmUpMs;
      picks.push_back({&process, *slowest.warm_up, Pick::Why::kWarmUp, is_slow});
    }
  }
}

// The best first.
std::vector<Pick> picks_in(std::span<Recording> processes, const std::string& request) {
  std::vector<Pick> picks;
  std::string some_id;
  const bool has_breach = std::ranges::any_of(
      processes, [](const Recording& one) { return one.info().trigger.subject.has_value(); });
  std::size_t indexed = 0;
  for (const bool with_breach : {true, false}) {
    if (request.empty() && has_breach && !picks.empty()) break;
    for (Recording& process : processes) {
      if (process.info().trigger.subject.has_value() != with_breach) continue;
      if (!request.empty() || ++indexed <= kMostIndexed) pick_in(process, request, picks, some_id);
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

// It is null if there are too many spans to keep.
const Label* label_of(const Pick& pick, const WindowData& window) {
  const Label* label = nullptr;
  for (const Named& span : window.thread(pick.subject.slow.tid).spans) {
    if (span.time.begin_ns == pick.subject.slow.time.begin_ns &&
        span.label->name == pick.subject.name)
      label = span.label;
  }
  return label;
}

Subject subject_of(const Pick& pick, const Label* label) {
  const Range& slow = pick.subject.slow;
  return {std::string(traits(pick.subject.category).name),
          pick.subject.name,
          std::string(label != nullptr ? label->detail : ""),
          slow.tid,
          slow.time.begin_ns,
          slow.time.end_ns,
          (slow.flags & kUnfinished) != 0,
          pick.limit_ms};
}

std::string title_of(const Pick& pick, const Label* label) {
  std::string title = short_text(pick.subject.name);
  if (pick.subject.category == Category::kStep) {
    title = fmt::format("step {}", pick.subject.slow.number);
  } else if (label != nullptr && label->detail.starts_with(pace::kAfterStep)) {
    title += fmt::format(" ({})", short_text(label->detail));
  } else if (label != nullptr && !label->request.empty()) {
    title += " " + short_text(label->request, 60);
  }
  const RecordingInfo& info = pick.process->info();
  return is_distributed(info) ? fmt::format("{} of rank {}", title, info.rank->rank) : title;
}

std::string length_text(const Pick& pick) {
  constexpr std::int64_t kRecentNs = 10 * kSecondNs;
  const Range& slow = pick.subject.slow;
  if ((slow.flags & kUnfinished) != 0) return "has been open for " + format_ms(slow.ms());
  std::string text = "took " + format_ms(slow.ms());
  if (slow.is_gpu_bound()) text += " on the GPU, and was enqueued in " + format_ms(slow.time.ms());
  const std::int64_t age_ns = pick.process->info().end_ns - slow.time.end_ns;
  if (age_ns > kRecentNs && pick.why != Pick::Why::kTrigger)
    text += fmt::format(", {} before the recording ends", format_ms(to_ms(age_ns)));
  return text;
}

std::string headline(const Pick& pick, const Label* label, bool is_slow) {
  const SlowSpan& one = pick.subject;
  const std::string took = title_of(pick, label) + " " + length_text(pick);
  const std::string baseline =
      one.baseline_count == 0
          ? "there is no healthy one to compare it with"
          : fmt::format("{}{} is {}",
                        one.baseline_count == 1
                            ? "the other"
                            : fmt::format("the median of {} others", one.baseline_count),
                        one.likeness.empty() ? "" : " with " + one.likeness,
                        format_ms(one.usual_ms));
  if (is_slow) return took + "; " + baseline;
  return fmt::format("nothing stands out: {}{}; {}",
                     pick.why <= Pick::Why::kSlowest ? "at worst, " : "", took, baseline);
}

Explanation explain_pick(std::span<Recording> processes, const Pick& pick) {
  SpanAnalysis analysis = analyse_span(*pick.process, pick.subject);
  // Work that broke a rule is never healthy. If it is much like the rest, all its time is divided.
  const bool is_like_baseline =
      pick.broke_rule() && pick.subject.baseline_count != 0 &&
      (analysis.contributions.empty() ||
       pick.subject.extra_ms() < std::max(kLeastOfTriggerMs, pick.subject.usual_ms / 4));
  if (is_like_baseline) {
    SlowSpan alone = pick.subject;
    alone.baseline.clear();
    alone.baseline_count = 0;
    alone.usual_ms = 0;
    analysis = analyse_span(*pick.process, alone);
  }
  const SlowSpan& one = analysis.subject;
  Explanation explanation;
  const bool is_noise = pick.why <= Pick::Why::kSlowest && !analysis.contributions.empty() &&
                        one.baseline_count != 0 &&
                        analysis.contributions.front().blame.cause == Cause::kCpuStarved &&
                        analysis.contributions.front().ms < kPlainStarvationMs;
  if (pick.is_slow && !is_noise)
    explanation.findings = follow_waits(processes, *pick.process, analysis);
  const Label* label = label_of(pick, *analysis.window);
  Comparison& comparison = explanation.comparison.emplace();
  comparison = {subject_of(pick, label),
                one.args,
                one.slow.ms(),
                static_cast<std::size_t>(pick.process - processes.data()),
                one.usual_ms,
                one.baseline_count,
                {}};
  for (const Range& healthy : one.baseline)
    comparison.baseline.push_back({healthy.tid, healthy.time});
  const bool is_slow = !explanation.findings.empty();
  explanation.verdict = is_slow ? Verdict::kSlow : Verdict::kHealthy;
  explanation.summary = headline(pick, label, is_slow);
  explanation.incident = pick.process->info().trigger.incident;
  if (is_like_baseline && pick.limit_ms > 0)
    explanation.notes.push_back("it broke the limit of " + format_ms(pick.limit_ms) +
                                ", which is close to the usual");
  if (is_slow && explanation.findings.front().verdict != Verdict::kSlow) {
    Finding& first = explanation.findings.front();
    first.evidence.push_back(std::exchange(explanation.summary, first.summary));
    explanation.verdict = first.verdict;
  }
  if (!one.unlikeness.empty())
    explanation.notes.push_back("none of the healthy ones has its size: " + one.unlikeness);
  if (one.slow_too != 0)
    explanation.notes.push_back(counted(one.slow_too, "other") + " of that name took over " +
                                format_ms(pick.limit_ms));
  if (is_slow && pick.why == Pick::Why::kWarmUp)
    explanation.notes.emplace_back("it was among the first of its name, so this may be warm-up");
  return explanation;
}

// When one rank is late, all are slow. One that waited can tell both what for, and why.
Explanation explain_best(std::span<Recording> processes, const std::vector<Pick>& picks) {
  const Pick& best = picks.front();
  Explanation explanation = explain_pick(processes, best);
  if (explanation.findings.empty() || explanation.findings.front().cause == Cause::kCollective ||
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

}  // namespace

std::optional<Explanation> explain_slow_span(const Question& question) {
  if (question.recordings.empty()) return std::nullopt;
  const std::vector<Pick> picks = picks_in(question.recordings, question.request);
  Explanation answer;
  if (picks.empty()) {
    answer.summary =
        "there is no span or step to explain; mark the work with contprof.span(), "
        "contprof.step() or contprof.asgi.Middleware, or see the busiest stacks with fr-dump "
        "--full";
    answer.weight = 1;  // it leads other answers that have nothing to say
    return answer;
  }
  answer = explain_best(question.recordings, picks);
  const bool is_slow = !answer.findings.empty();
  answer.priority = is_slow ? Priority::kSlow : Priority::kHealthy;
  if (!question.request.empty()) answer.priority = Priority::kRequested;
  if (is_slow) {
    const bool has_baseline = answer.comparison && answer.comparison->baseline_count != 0;
    answer.weight = has_baseline ? answer.findings.front().ms : 0;
    if (answer.verdict != Verdict::kSlow && question.request.empty())
      answer.priority = Priority::kFault;
    return answer;
  }
  answer.asides = {"among the spans, " + answer.summary};
  const auto early =
      std::ranges::find(picks.begin() + 1, picks.end(), Pick::Why::kWarmUp, &Pick::why);
  if (early != picks.end()) {
    answer.notes.push_back(fmt::format("left out as warming up: an early \"{}\" that took {}",
                                       short_text(early->subject.name),
                                       format_ms(early->subject.slow.ms())));
  }
  return answer;
}

}  // namespace contprof::explain
