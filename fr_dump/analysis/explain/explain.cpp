#include "fr_dump/analysis/explain/explain.h"

#include <fmt/core.h>

namespace contprof::explain {
namespace {

std::optional<Explanation> explain_gpu_error(const Question& question) {
  for (const Recording& recording : question.recordings) {
    const RecordingInfo& info = recording.info();
    if (info.trigger.kind != TriggerKind::kGpuError) continue;
    Finding finding;
    finding.cause = Cause::kGpuError;
    finding.verdict = Verdict::kGpuError;
    finding.summary = info.trigger.reason;
    finding.advice =
        "look at the GPU and its host first, unless the error is usually the program's";
    finding.evidence = {fmt::format("it was reported to pid {} on {}", info.pid, info.host)};
    if (info.rank) finding.ranks = {finding.rank.emplace(info.rank->rank)};
    Explanation answer;
    answer.lead_with({finding}, Priority::kFault);
    answer.weight = 2;
    answer.incident =
        question.ranks.incident.empty() ? info.trigger.incident : question.ranks.incident;
    return answer;
  }
  return std::nullopt;
}

struct Registered {
  Explainer explain;
  bool reads_events = false;  // which takes long, and is not needed once a fault is known
};

// Causes come before their effects, since the earlier of two equal answers leads.
constexpr std::array kExplainers{
    Registered{explain_gpu_error},
    Registered{explain_job},
    Registered{explain_stuck_rank},
    Registered{explain_death},
    Registered{explain_memory},
    Registered{explain_nonfinite, /*reads_events=*/true},
    Registered{explain_slow_span, /*reads_events=*/true},
    Registered{explain_request},
    Registered{explain_stuck_process, /*reads_events=*/true},
    Registered{explain_slowdown, /*reads_events=*/true},
};

}  // namespace

Explanation explain(const Question& question) {
  std::vector<Explanation> answers;
  for (const Registered& explainer : kExplainers) {
    const bool has_fault =
        std::ranges::count(answers, Priority::kFault, &Explanation::priority) != 0;
    if (explainer.reads_events && has_fault && question.request.empty()) continue;
    Question asked = question;
    asked.earlier = answers;
    std::optional<Explanation> answer = explainer.explain(asked);
    if (answer && answer->has_earlier) answers.pop_back();
    if (answer) answers.push_back(std::move(*answer));
  }
  const auto lead = std::ranges::max_element(answers, {}, [](const Explanation& answer) {
    return std::pair(answer.priority, answer.weight);
  });
  Explanation result = *lead;
  for (const Explanation& other : answers) {
    if (&other == &*lead) continue;
    if (result.verdict == Verdict::kSlowdown && other.comparison) {
      if (!other.findings.empty()) result.notes.push_back("besides, " + other.summary);
      continue;
    }
    if (!result.comparison) result.comparison = other.comparison;
    const bool is_fault = result.priority == Priority::kFault || result.verdict == Verdict::kMemory;
    if (is_fault) std::ranges::copy(other.findings, std::back_inserter(result.findings));
    std::ranges::copy(is_fault ? other.notes : other.asides, std::back_inserter(result.notes));
  }
  result.ranks = question.ranks;
  result.ranks.digests.clear();
  return result;
}

}  // namespace contprof::explain
