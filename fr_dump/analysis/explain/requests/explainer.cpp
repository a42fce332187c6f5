// This explains a request's wait in an inference server, in the engine's terms.
#include <fmt/core.h>

#include "fr_dump/analysis/explain/common/failures.h"
#include "fr_dump/analysis/explain/common/last_state.h"
#include "fr_dump/analysis/explain/requests/shares.h"
#include "fr_dump/model/conventions.h"

namespace contprof::explain {
namespace {

std::optional<ServedRange> served_range_of(const Comparison& comparison) {
  constexpr std::array kNames{kRequestName, kFirstTokenName, kNextTokenName, kEngineStepName};
  const Subject& subject = comparison.subject;
  const auto* name = std::ranges::find(kNames, subject.name);
  if (name == kNames.end()) return std::nullopt;
  const std::string_view args = comparison.args;
  const auto ms_in = [&](std::string_view key) {
    const double ms = number_arg(args, key).value_or(0);
    return ms > 0 ? std::min(ms, subject.time().ms()) : 0;
  };
  return ServedRange{static_cast<ServedRange::Kind>(name - kNames.begin()),
                     subject.time(),
                     subject.unfinished,
                     {std::string(text_arg(args, "id")), std::string(text_arg(args, "engine_id"))},
                     std::string(text_arg(args, "request_id")),
                     ms_in("proxy_ms"),
                     ms_in("tokenise_ms")};
}

// An engine that is stuck may never have heard of the request, and an old one's marks may be gone.
// A wait ends just after a step of its engine.
const EngineLog& engine_of(const ServerLog& log, const Recording& process,
                           const ServedRange& range) {
  return *std::ranges::max_element(log.engines, {}, [&](const EngineLog& engine) {
    const bool knows_it = std::ranges::any_of(engine.changes, [&](const PhaseChange& change) {
      return range.kind == ServedRange::Kind::kNextToken ||
             range.time.meets({change.time_ns, change.time_ns});
    });
    std::int64_t longest_ns = 0;
    engine.steps.each(range.time, [&](Period part, const EngineStep& step) {
      const bool can_be_it =
          range.is_unfinished ? step.is_unfinished : step.time.end_ns <= range.time.end_ns + kMsNs;
      if (can_be_it) longest_ns = std::max(longest_ns, part.ns());
    });
    return std::tuple(engine.process == &process, knows_it, engine.process->info().trigger.stopped,
                      longest_ns);
  });
}

std::optional<Finding> stopped_process(const ServerLog& log, const EngineLog& engine) {
  std::vector<Recording*> processes{engine.process};
  processes.insert(processes.end(), log.workers.begin(), log.workers.end());
  for (Recording* process : processes) {
    const RecordingInfo& info = process->info();
    if (!info.trigger.stopped) continue;
    Finding finding =
        stopped_finding(process_name(*process), LastState(*process).threads[info.pid].path);
    if (is_distributed(info)) finding.ranks = {finding.rank.emplace(info.rank->rank)};
    return finding;
  }
  return std::nullopt;
}

std::string lateness_text(const ServedRange& range) {
  const std::string request = "request " + short_text(range.request.id, 60);
  const std::string time = format_ms(range.time.ms());
  if (range.kind == ServedRange::Kind::kRequest || range.kind == ServedRange::Kind::kStep) {
    return fmt::format("{} {} {}",
                       range.kind == ServedRange::Kind::kStep ? "a step of the engine" : request,
                       range.is_unfinished ? "has been open for" : "took", time);
  }
  return fmt::format("{} {} {} for its {} token", request,
                     range.is_unfinished ? "has waited" : "waited", time,
                     range.kind == ServedRange::Kind::kFirstToken ? "first" : "next");
}

double ms_of(const std::vector<Share>& shares, bool ordinary) {
  double ms = 0;
  for (const Share& share : shares) ms += share.is_ordinary() == ordinary ? share.ms : 0;
  return ms;
}

// The usual time comes off what any request takes, and then off the rest in proportion.
void subtract_usual(std::vector<Share>& shares, double usual_ms) {
  for (const bool ordinary : {true, false}) {
    const double all_ms = ms_of(shares, ordinary);
    const double taken_ms = std::min(usual_ms, all_ms);
    for (Share& share : shares) {
      if (share.is_ordinary() == ordinary && all_ms > 0) share.ms *= 1 - taken_ms / all_ms;
    }
    usual_ms -= taken_ms;
  }
}

// Sets the comparison's usual time, and says what that is.
std::string choose_usual(const ServedTime& served, const std::vector<Share>& shares,
                         Comparison& comparison) {
  const ServedRange::Kind kind = served.range.kind;
  const std::size_t steps = served.judge.decode_count();
  // No other request need be as long as this one.
  if (kind == ServedRange::Kind::kRequest && steps != 0 &&
      ms_of(shares, false) > comparison.ms / 5) {
    comparison.usual_ms = ms_of(shares, true);
    comparison.baseline_count = std::max<std::size_t>(comparison.baseline_count, 1);
    return "; its own steps account for " + format_ms(comparison.usual_ms);
  }
  if (kind >= ServedRange::Kind::kNextToken && steps != 0) {
    comparison.usual_ms = served.judge.usual_decode_ms();
    comparison.baseline_count = steps;
  }
  if (comparison.usual_ms >= comparison.ms) {
    comparison.usual_ms = 0;
    comparison.baseline_count = 0;
  }
  return comparison.baseline_count != 0 ? "; the usual is " + format_ms(comparison.usual_ms) : "";
}

}  // namespace

std::optional<Explanation> explain_request(const Question& question) {
  constexpr double kLeastShare = 0.04;
  if (question.earlier.empty() || !question.earlier.back().comparison) return std::nullopt;
  Explanation answer = question.earlier.back();
  Comparison& comparison = *answer.comparison;
  Recording& process = question.recordings[comparison.process];
  const std::optional<ServedRange> range = served_range_of(comparison);
  if (!range || process.info().engine.empty()) return std::nullopt;
  const ServerLog log = read_server_log(question.recordings, process, range->time, range->request);
  if (log.engines.empty() || !log.shifts.contains(&process)) return std::nullopt;
  const EngineLog& engine = engine_of(log, process, *range);
  const RequestLife life = life_of(*range, engine);
  for (const LifePart& part : range->kind != ServedRange::Kind::kStep ? life : RequestLife())
    answer.life.push_back({kPhaseNames[index_of(part.phase)], part.time});
  answer.has_earlier = true;
  if (answer.findings.empty() ||
      (answer.verdict != Verdict::kSlow && answer.verdict != Verdict::kStopped))
    return answer;

  const Priority priority = question.request.empty() ? Priority::kFault : Priority::kRequested;
  std::optional<Finding> stopped =
      range->is_unfinished ? stopped_process(log, engine) : std::nullopt;
  if (stopped) {
    stopped->ms = range->time.ms();
    stopped->evidence.push_back(lateness_text(*range));
    answer.lead_with({std::move(*stopped)}, priority);
    return answer;
  }
  const StepJudge judge(question.recordings, log, engine, range->time);
  const ServedTime served{question.recordings, process, *range, log, engine, judge, life};
  std::vector<Share> shares = divide_life(served);
  const std::string summary = lateness_text(*range) + choose_usual(served, shares, comparison);
  subtract_usual(shares, comparison.usual_ms);
  std::ranges::stable_sort(shares, std::greater(), &Share::ms);
  std::vector<Finding> findings;
  for (const Share& share : shares) {
    if (!findings.empty() && share.ms < kLeastShare * (comparison.ms - comparison.usual_ms)) break;
    findings.push_back(finding_for(served, share));
    findings.back().ms = share.ms;
  }
  if (findings.empty()) return answer;
  const bool is_fault = findings.front().verdict != Verdict::kSlow;
  answer.weight = findings.front().ms;
  answer.lead_with(std::move(findings),
                   is_fault || !question.request.empty() ? priority : Priority::kSlow);
  (is_fault ? answer.findings.front().evidence.emplace_back() : answer.summary) = summary;
  return answer;
}

}  // namespace contprof::explain
