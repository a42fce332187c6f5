#include "fr_dump/analysis/explain/ranks/blame.h"

#include <algorithm>
#include <set>

#include "fr_dump/model/wording.h"

namespace contprof {
namespace {

constexpr std::size_t kMostLinksTold = 6;

// For a send or receive, the other rank has to make the opposite call.
std::string owed_call(const Meeting& meeting) {
  const Channel& channel = *meeting.longest->channel;
  if (channel.way == Channel::Way::kAll) return meeting.name();
  const bool is_numbered = meeting.party->kind == Party::Kind::kPair;
  const std::string number = is_numbered ? fmt::format(" #{}", meeting.sequence) : "";
  return fmt::format(
      "{} rank {} in group {}",
      channel.way == Channel::Way::kSend ? "recv" + number + " from" : "send" + number + " to",
      meeting.longest->rank, meeting.party->group);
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

std::vector<const Seat*> absent_but_waiting(const Meeting& here, const Meeting& next) {
  std::set<std::uint32_t> waiting;
  for (const Seat* seat : next.waiting) waiting.insert(seat->rank);
  std::vector<const Seat*> seats = here.absent;
  std::erase_if(seats, [&](const Seat* seat) { return !waiting.contains(seat->rank); });
  return seats;
}

}  // namespace

Finding blame_absent(const Meeting& meeting, const std::vector<const Seat*>& seats) {
  const Seat& first = *seats.front();
  const auto skipped = sign_of_skipping(first, meeting.call->what, *meeting.party);
  Finding finding = meeting.finding(skipped ? "skipped" : "late");
  finding.ranks = ranks_of(seats);
  const std::string who = seats.size() > 1 ? fmt::format("as for rank {}, ", first.rank) : "";
  finding.summary = fmt::format("{} {} {}; {}{}", ranks_text(finding.ranks),
                                skipped ? "skipped" : "never entered", owed_call(meeting), who,
                                stay_text(*first.digest));
  if (skipped) finding.evidence.push_back(*skipped);
  point_at(finding, *first.digest);
  if (first.digest->is_dead()) {
    finding.evidence.push_back("it has died since: " + first.digest->reason);
  }
  return finding;
}

Finding blame_latecomers(const Meeting& meeting, const std::vector<const Seat*>& seats) {
  const Seat& first = *seats.front();
  Finding finding = meeting.finding("late");
  finding.ranks = ranks_of(seats);
  finding.rank = first.rank;
  finding.summary = fmt::format("{} entered {} about {} after the others",
                                ranks_text(finding.ranks), owed_call(meeting),
                                format_ms(meeting.call->ms() - first.call(meeting.sequence)->ms()));
  if (!first.digest->busiest.empty()) {
    finding.where = first.digest->busiest.front().at;
    finding.summary += "; lately it was mostly in " + code_text(*finding.where);
  }
  return finding;
}

Finding blame_gone(const RankDigest& rank, const Meeting* meeting) {
  const char* verdict = rank.is_dead() ? "dead" : "stopped";
  Finding finding = meeting != nullptr ? meeting->finding(verdict) : Finding();
  finding.verdict = verdict;
  finding.ranks = {rank.place.rank};
  finding.summary = fmt::format("rank {} is {}", rank.place.rank, verdict);
  if (meeting != nullptr) {
    const bool is_absent = std::ranges::any_of(
        meeting->absent, [&rank](const Seat* seat) { return seat->digest == &rank; });
    finding.summary +=
        (is_absent ? " and never entered " : " and never finished ") + owed_call(*meeting);
  }
  finding.summary += "; " + stay_text(rank);
  finding.evidence.push_back(!rank.is_dead() ? "it does not run, as after SIGSTOP or in a debugger"
                             : rank.life == RankDigest::Life::kExited ? "it has exited"
                                                                      : rank.reason);
  point_at(finding, rank);
  return finding;
}

Finding blame_unknown(const Meeting& meeting, const std::vector<std::uint32_t>& ranks) {
  Finding finding = meeting.finding("no_dump");
  finding.ranks = ranks;
  if (ranks.size() == 1) finding.rank = ranks.front();
  finding.summary = fmt::format("{} no dump, and no other rank is missing from {}",
                                ranks_who(ranks, "has", "have"), owed_call(meeting));
  finding.evidence.emplace_back(
      "a rank with no dump may be hung, cut off, killed or not recording, or its dump may be on "
      "another host; look there with fr-dump --list");
  return finding;
}

Finding blame_nobody(const Meeting& meeting) {
  Finding finding = meeting.finding("all_entered");
  finding.summary = fmt::format(
      "all ranks {}entered {}, and it {}; suspect the network, a device "
      "or the library, not one rank's code",
      meeting.party->knows_members ? "" : "known to be in it ", meeting.name(),
      meeting.call->state == CollectiveRecord::State::kFailed ? "failed" : "has not finished");
  if (const std::optional<StuckFrame>& stuck = meeting.longest->digest->stuck)
    finding.where = stuck->at;
  return finding;
}

Finding blame_cycle(const std::vector<const Meeting*>& cycle) {
  struct Link {
    const Meeting* owed;
    const Meeting* instead;
    std::vector<const Seat*> seats;
    std::optional<std::string> skipped;
  };
  std::vector<Link> links;
  for (std::size_t i = 0; i < cycle.size(); ++i) {
    Link& link = links.emplace_back(Link{cycle[i], cycle[(i + 1) % cycle.size()], {}, {}});
    link.seats = absent_but_waiting(*link.owed, *link.instead);
    link.skipped = sign_of_skipping(*link.seats.front(), link.owed->call->what, *link.owed->party);
  }
  // The odd one out has broken its habit, or else is in the minority.
  const auto oddity = [](const Link& link) { return std::pair(!link.skipped, link.seats.size()); };
  std::rotate(links.begin(), std::ranges::min_element(links, {}, oddity), links.end());
  const Link& odd = links.front();
  const bool can_blame = std::ranges::count(links, oddity(odd), oddity) == 1;

  Finding finding = odd.owed->finding(can_blame && odd.skipped ? "skipped" : "cycle");
  finding.evidence.clear();
  for (const Link& link : links) {
    const std::vector<std::uint32_t> ranks = ranks_of(link.seats);
    if (!can_blame || &link == &odd)
      finding.ranks.insert(finding.ranks.end(), ranks.begin(), ranks.end());
    if (finding.evidence.size() == kMostLinksTold) continue;
    const std::optional<StuckFrame>& stuck = link.seats.front()->digest->stuck;
    finding.evidence.push_back(fmt::format(
        "{} in {}{}, and never entered {}", ranks_who(ranks, "waits", "wait"), link.instead->name(),
        stuck ? " (" + code_text(stuck->at) + ")" : "", owed_call(*link.owed)));
  }
  std::sort(finding.ranks.begin(), finding.ranks.end());
  if (!can_blame) {
    finding.summary = ranks_text(finding.ranks) + " wait for one another in a cycle";
    return finding;
  }
  const RankDigest& culprit = *odd.seats.front()->digest;
  finding.summary =
      fmt::format("{} {} {} and went on to {}, which makes a cycle of waits; {}",
                  ranks_text(finding.ranks), odd.skipped ? "skipped" : "never entered",
                  owed_call(*odd.owed), odd.instead->name(), stay_text(culprit));
  if (odd.skipped) finding.evidence.push_back(*odd.skipped);
  point_at(finding, culprit);
  return finding;
}

}  // namespace contprof
