#include <fmt/core.h>

#include "fr_dump/analysis/explain/ranks/communicator.h"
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
    if (ranks.digests.size() > 1) answer.summary += ", and no rank is steadily late";
    if (ranks.missing_ranks.empty()) return;
    answer.summary += fmt::format(", as far as {} of {} can show",
                                  counted(ranks.digests.size(), "rank"), ranks.world_size);
  }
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
  } else if (findings = find_stragglers(comms); !findings.empty()) {
    // A steady straggler is in a slow span's baseline too, so that span has to be much worse to
    // lead.
    answer.weight = 2 * findings.front().ms;
    answer.lead_with(std::move(findings), Priority::kSlow);
  } else {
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
