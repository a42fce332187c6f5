#include <fmt/core.h>

#include "fr_dump/analysis/explain/ranks/balance.h"
#include "fr_dump/analysis/explain/ranks/stragglers.h"
#include "fr_dump/model/wording.h"

namespace contprof::explain {
namespace {

// The recorder may not have seen the last collective of a group end. The NCCL plugin does.
const Communicator* group_with_unseen_end(const std::vector<Communicator>& comms) {
  if (comms.back().is_from_plugin) return nullptr;
  const auto is_unseen = [](const Member& member) {
    return member.channel != nullptr &&
           member.channel->calls.back().state == CollectiveRecord::State::kUnseen;
  };
  const auto found = std::ranges::find_if(comms, [&](const Communicator& comm) {
    return comm.kind == Communicator::Kind::kGroup && std::ranges::any_of(comm.members, is_unseen);
  });
  return found != comms.end() ? &*found : nullptr;
}

void say_nothing_is_wrong(const RankSet& ranks, const std::vector<Communicator>& comms,
                          Explanation& answer) {
  answer.priority = Priority::kHealthy;
  if (comms.empty()) {
    answer.summary = "none: no rank here has collectives, or a span that stands out";
  } else if (const Communicator* unseen = group_with_unseen_end(comms)) {
    answer.summary = fmt::format(
        "none: no collective is known to be stuck, but the recorder could not see those of group "
        "{} end",
        unseen->group);
  } else {
    answer.verdict = Verdict::kHealthy;
    answer.summary = "no collective is stuck";
    // Torch's dumps have no times that would show a GPU to be late.
    const bool has_times = std::ranges::none_of(ranks.digests, [](const auto& one) {
      return std::ranges::any_of(one.second.channels, &Channel::is_on_gpu);
    });
    if (ranks.digests.size() > 1 && has_times) answer.summary += ", and no rank is steadily late";
    if (ranks.missing_ranks.empty()) return;
    answer.summary += fmt::format(", as far as {} of {} can show",
                                  counted(ranks.digests.size(), "rank"), ranks.world_size);
  }
}

// The recordings tell why a rank is slow, and show what no group's calls do: a stage of a pipeline,
// and ranks that take turns.
void add_imbalance(std::span<Recording> recordings, std::vector<SlowRank>& slow) {
  constexpr std::int64_t kRecentNs = 120 * kSecondNs;
  const std::optional<Imbalance> found =
      find_imbalance(recordings, kRecentNs, slow.empty() ? std::nullopt : slow[0].finding.rank);
  if (!found) return;
  if (slow.empty()) {
    if (found->is_of_pipeline || !found->finding.rank)
      slow.push_back({found->finding, found->cost_ms});
  } else if (Finding& first = slow[0].finding;
             found->finding.rank == first.rank && !found->reason.empty()) {
    first.summary += "; " + found->reason;
    first.advice = found->finding.advice;
  }
}

// False if there is none.
bool name_stragglers(const Question& question, const std::vector<Communicator>& comms,
                     Explanation& answer) {
  std::vector<SlowRank> slow = find_stragglers(comms);
  if (slow.empty()) slow = find_slow_gpus(comms, question.recordings);
  std::ranges::stable_sort(slow, std::greater(), &SlowRank::cost_ms);
  add_imbalance(question.recordings, slow);
  if (slow.empty()) return false;
  // All that the straggler cost is set against one slow span. But if a span broke a limit, the
  // question is about that span, and a straggler that is in its baseline too counts only within it.
  const bool is_about_a_span = std::ranges::any_of(question.ranks.digests, [](const auto& one) {
    return one.second.trigger == TriggerKind::kLatency;
  });
  answer.weight = is_about_a_span ? 2 * slow.front().finding.ms : slow.front().cost_ms;
  std::vector<Finding> findings;
  for (SlowRank& one : slow) findings.push_back(std::move(one.finding));
  answer.lead_with(std::move(findings), Priority::kSlow);
  return true;
}

}  // namespace

std::optional<Explanation> explain_job(const Question& question) {
  const RankSet& ranks = question.ranks;
  if (ranks.digests.empty() && !question.recordings.empty()) return std::nullopt;
  RankDigests digests = ranks.digests;
  reopen_unseen_calls(digests);
  const std::vector<Communicator> comms = communicators_of(digests);
  // Each rank's trace begins and ends when its own profiler does, so it shows no hang.
  const bool can_hang =
      std::ranges::none_of(digests, [](auto& one) { return one.second.is_of_trace(); });
  std::vector<Finding> findings;
  if (can_hang) findings = find_hangs(digests, comms, ranks.missing_ranks);

  Explanation answer;
  if (!findings.empty()) {
    answer.lead_with(std::move(findings), Priority::kFault);
  } else if (!name_stragglers(question, comms, answer)) {
    say_nothing_is_wrong(ranks, comms, answer);
  }
  answer.incident = ranks.incident;
  answer.notes = ranks.notes;
  for (const Finding& finding : answer.findings)
    answer.asides.push_back("besides, " + finding.summary);
  std::ranges::copy(ranks.notes, std::back_inserter(answer.asides));
  return answer;
}

}  // namespace contprof::explain
