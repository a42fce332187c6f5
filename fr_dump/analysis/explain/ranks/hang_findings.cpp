#include "fr_dump/analysis/explain/ranks/hang_findings.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "fr_dump/model/wording.h"

namespace contprof::explain {
namespace {

constexpr std::size_t kMostLinksTold = 6;

// For a send or receive, the other rank has to make the opposite call.
std::string owed_call(const PendingCollective& waited) {
  const Channel& channel = *waited.longest->channel;
  if (channel.way == Channel::Way::kAll) return waited.name();
  const bool is_numbered = waited.comm->kind == Communicator::Kind::kPair;
  const std::string number = is_numbered ? fmt::format(" #{}", waited.sequence) : "";
  return fmt::format(
      "{} rank {} in group {}",
      channel.way == Channel::Way::kSend ? "recv" + number + " from" : "send" + number + " to",
      waited.longest->rank, waited.comm->group);
}

void point_at(Finding& finding, const RankDigest& rank) {
  const std::uint32_t number = rank.place.rank;
  finding.rank = number;
  std::string who = fmt::format("rank {} {} pid {} on {}", number, rank.is_dead() ? "was" : "is",
                                rank.pid, rank.host);
  if (rank.stuck) {
    finding.where = rank.stuck->at;
    if (rank.stuck->inside) {
      who += fmt::format("; the innermost frame of {} is {}", rank.stuck->thread,
                         code_text(*rank.stuck->inside));
    }
  }
  finding.evidence.push_back(who);
  if (const std::optional<StuckFrame>& holder = rank.gil_holder) {
    finding.evidence.push_back(fmt::format("its thread {} holds the GIL, and for {} has been in {}",
                                           holder->thread, format_ms(holder->ms),
                                           code_text(holder->at)));
  }
}

std::vector<const Member*> absent_but_waiting(const PendingCollective& here,
                                              const PendingCollective& next) {
  std::set<std::uint32_t> waiting;
  for (const Member* member : next.waiting) waiting.insert(member->rank);
  std::vector<const Member*> members = here.absent;
  std::erase_if(members, [&](const Member* member) { return !waiting.contains(member->rank); });
  return members;
}

}  // namespace

Finding absent_finding(const PendingCollective& waited, const std::vector<const Member*>& members) {
  const Member& first = *members.front();
  const auto skipped = sign_of_skipping(first, waited.call->what, *waited.comm);
  Finding finding = waited.finding(skipped ? Verdict::kSkipped : Verdict::kLate);
  finding.ranks = ranks_of(members);
  const std::string who = members.size() > 1 ? fmt::format("as for rank {}, ", first.rank) : "";
  finding.summary = fmt::format("{} {} {}; {}{}", ranks_text(finding.ranks),
                                skipped ? "skipped" : "never entered", owed_call(waited), who,
                                stuck_text(*first.digest));
  if (skipped) finding.evidence.push_back(*skipped);
  point_at(finding, *first.digest);
  if (first.digest->is_dead()) {
    finding.evidence.push_back("it has died since: " + first.digest->reason);
  }
  return finding;
}

Finding latecomers_finding(const PendingCollective& waited,
                           const std::vector<const Member*>& members) {
  const Member& first = *members.front();
  Finding finding = waited.finding(Verdict::kLate);
  finding.ranks = ranks_of(members);
  finding.rank = first.rank;
  finding.summary = fmt::format("{} entered {} about {} after the others",
                                ranks_text(finding.ranks), owed_call(waited),
                                format_ms(waited.call->ms() - first.call(waited.sequence)->ms()));
  if (!first.digest->busiest.empty()) {
    finding.where = first.digest->busiest.front().at;
    finding.summary += "; lately it was mostly in " + code_text(*finding.where);
  }
  return finding;
}

Finding gone_finding(const RankDigest& rank, const PendingCollective* waited) {
  const Verdict verdict = rank.is_dead() ? Verdict::kDead : Verdict::kStopped;
  Finding finding = waited != nullptr ? waited->finding(verdict) : Finding();
  finding.verdict = verdict;
  finding.ranks = {rank.place.rank};
  finding.summary = fmt::format("rank {} is {}", rank.place.rank, kVerdictNames[index_of(verdict)]);
  if (waited != nullptr) {
    const bool is_absent = std::ranges::any_of(
        waited->absent, [&rank](const Member* member) { return member->digest == &rank; });
    finding.summary +=
        (is_absent ? " and never entered " : " and never finished ") + owed_call(*waited);
  }
  finding.summary += "; " + stuck_text(rank);
  finding.evidence.push_back(!rank.is_dead() ? "it does not run, as after SIGSTOP or in a debugger"
                             : rank.life == RankDigest::Life::kExited ? "it has exited"
                                                                      : rank.reason);
  point_at(finding, rank);
  return finding;
}

Finding unknown_finding(const PendingCollective& waited, const std::vector<std::uint32_t>& ranks) {
  Finding finding = waited.finding(Verdict::kNoDump);
  finding.ranks = ranks;
  if (ranks.size() == 1) finding.rank = ranks.front();
  finding.summary = fmt::format("{} no dump, and no other rank is missing from {}",
                                ranks_who(ranks, "has", "have"), owed_call(waited));
  finding.evidence.emplace_back(
      "a rank with no dump may be hung, cut off, killed or not recording, or its dump may be on "
      "another host; look there with fr-dump --list");
  return finding;
}

Finding all_entered_finding(const PendingCollective& waited) {
  Finding finding = waited.finding(Verdict::kAllEntered);
  finding.summary = fmt::format(
      "all ranks {}entered {}, and it {}; suspect the network, a device "
      "or the library, not one rank's code",
      waited.comm->knows_members ? "" : "known to be in it ", waited.name(),
      waited.call->state == CollectiveRecord::State::kFailed ? "failed" : "has not finished");
  if (const std::optional<StuckFrame>& stuck = waited.longest->digest->stuck)
    finding.where = stuck->at;
  return finding;
}

Finding cycle_finding(const std::vector<const PendingCollective*>& cycle) {
  struct Link {
    const PendingCollective* owed;
    const PendingCollective* instead;
    std::vector<const Member*> members;
    std::optional<std::string> skipped;
  };
  std::vector<Link> links;
  for (std::size_t i = 0; i < cycle.size(); ++i) {
    Link& link = links.emplace_back(Link{cycle[i], cycle[(i + 1) % cycle.size()], {}, {}});
    link.members = absent_but_waiting(*link.owed, *link.instead);
    link.skipped = sign_of_skipping(*link.members.front(), link.owed->call->what, *link.owed->comm);
  }
  // The odd one out has broken its habit, or else is in the minority.
  const auto oddity = [](const Link& link) {
    return std::pair(!link.skipped, link.members.size());
  };
  std::rotate(links.begin(), std::ranges::min_element(links, {}, oddity), links.end());
  const Link& odd = links.front();
  const bool can_blame = std::ranges::count(links, oddity(odd), oddity) == 1;

  Finding finding =
      odd.owed->finding(can_blame && odd.skipped ? Verdict::kSkipped : Verdict::kCycle);
  finding.evidence.clear();
  for (const Link& link : links) {
    const std::vector<std::uint32_t> ranks = ranks_of(link.members);
    if (!can_blame || &link == &odd)
      finding.ranks.insert(finding.ranks.end(), ranks.begin(), ranks.end());
    if (finding.evidence.size() == kMostLinksTold) continue;
    const std::optional<StuckFrame>& stuck = link.members.front()->digest->stuck;
    finding.evidence.push_back(fmt::format(
        "{} in {}{}, and never entered {}", ranks_who(ranks, "waits", "wait"), link.instead->name(),
        stuck ? " (" + code_text(stuck->at) + ")" : "", owed_call(*link.owed)));
  }
  std::sort(finding.ranks.begin(), finding.ranks.end());
  if (!can_blame) {
    finding.summary = ranks_text(finding.ranks) + " wait for one another in a cycle";
    return finding;
  }
  const RankDigest& culprit = *odd.members.front()->digest;
  finding.summary =
      fmt::format("{} {} {} and went on to {}, which makes a cycle of waits; {}",
                  ranks_text(finding.ranks), odd.skipped ? "skipped" : "never entered",
                  owed_call(*odd.owed), odd.instead->name(), stuck_text(culprit));
  if (odd.skipped) finding.evidence.push_back(*odd.skipped);
  point_at(finding, culprit);
  return finding;
}

std::string ranks_who(const std::vector<std::uint32_t>& ranks, std::string_view one,
                      std::string_view several) {
  return fmt::format("{} {}", ranks_text(ranks), ranks.size() == 1 ? one : several);
}

std::string code_text(const CodeLine& at) {
  return fmt::format("{}, {}:{}", short_text(at.function), short_text(base_name(at.file)), at.line);
}

std::string signature_text(const Signature& what) {
  if (what.bytes == 0) return what.kind;
  return what.kind + " of " + counted(what.bytes, "byte") +
         (what.dtype.empty() ? "" : " of " + what.dtype);
}

std::string stuck_text(const RankDigest& rank) {
  if (!rank.stuck) return "there is no Python stack to say where it is";
  const StuckFrame& stay = *rank.stuck;
  if (rank.is_dead()) {
    return "it was last in " + code_text(stay.at) +
           (stay.ms >= 1000 ? ", for " + format_ms(stay.ms) : "");
  }
  return fmt::format("for {} it has been {}in {}{}", format_ms(stay.ms),
                     stay.is_moving ? "looping " : "", code_text(stay.at),
                     stay.holds_gil ? ", holding the GIL" : "");
}

}  // namespace contprof::explain
