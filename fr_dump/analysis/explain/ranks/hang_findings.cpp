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
  const bool is_numbered =
      waited.comm->kind == Communicator::Kind::kPair && waited.comm->is_numbered_alike;
  const std::string number = is_numbered ? fmt::format(" #{}", waited.sequence) : "";
  return fmt::format(
      "{} rank {} in group {}",
      channel.way == Channel::Way::kSend ? "recv" + number + " from" : "send" + number + " to",
      waited.longest->rank, waited.comm->group);
}

void point_at(Finding& finding, const RankDigest& rank) {
  finding.rank = rank.place.rank;
  if (rank.stuck) finding.where = rank.stuck->at;
  if (rank.is_from_torch) return;
  std::string who = process_text(rank);
  if (rank.stuck && rank.stuck->inside) {
    who += fmt::format("; the innermost frame of {} is {}", rank.stuck->thread,
                       code_text(*rank.stuck->inside));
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

// It is empty unless they are all at one line. Torch's dumps may have that of another call.
std::string shared_line_text(const std::vector<const Member*>& members) {
  const std::optional<StuckFrame>& first = members.front()->digest->stuck;
  const auto is_there = [&first](const Member* member) {
    return !member->digest->is_from_torch && member->digest->stuck &&
           member->digest->stuck->at == first->at;
  };
  return first && std::ranges::all_of(members, is_there) ? " (" + code_text(first->at) + ")" : "";
}

std::string late_advice(const RankDigest& rank) {
  if (rank.is_from_torch) {
    return fmt::format(
        "take the stack of rank {} with py-spy dump, or run the job under contprof, to see what it "
        "does after its last call",
        rank.place.rank);
  }
  if (!rank.stuck) return fmt::format("look at the log of rank {}", rank.place.rank);
  const CodeLine& at = rank.gil_holder ? rank.gil_holder->at : rank.stuck->at;
  return fmt::format("find out what keeps rank {} in {}; the other ranks only wait",
                     rank.place.rank, short_text(at.function));
}

}  // namespace

Finding absent_finding(const std::vector<Absence>& absences) {
  const auto& [waited, members] = absences.front();
  const RankDigest& first = *members.front()->digest;
  const auto skipped = sign_of_skipping(members, waited->call->what, *waited->comm);
  const char* verb = skipped ? "skipped" : "never entered";
  Finding finding = waited->finding(skipped ? Verdict::kSkipped : Verdict::kLate);
  finding.ranks = ranks_of(members);
  finding.summary = fmt::format("{} {} {}", ranks_text(finding.ranks), verb, owed_call(*waited));
  if (first.is_from_torch && waited->longest->digest->stuck &&
      waited->longest->channel == &waited->longest->digest->channels.front()) {
    finding.evidence.push_back(fmt::format("rank {} made that call in {}", waited->longest->rank,
                                           code_text(waited->longest->digest->stuck->at)));
  }
  std::vector<std::uint32_t> more;
  for (std::size_t i = 1; i < absences.size(); ++i) {
    const std::vector<std::uint32_t> ranks = ranks_of(absences[i].members);
    more.insert(more.end(), ranks.begin(), ranks.end());
    if (i >= kMostLinksTold) continue;
    finding.evidence.push_back(fmt::format("{} {} {}; {}", ranks_text(ranks), verb,
                                           owed_call(*absences[i].waited),
                                           absences[i].waited->wait_text()));
  }
  if (!more.empty()) {
    finding.summary +=
        fmt::format(", and {} {} {}", ranks_text(more), verb,
                    absences.size() == 2 ? owed_call(*absences[1].waited) : "others");
  }
  finding.ranks.insert(finding.ranks.end(), more.begin(), more.end());
  std::ranges::sort(finding.ranks);
  if (first.stuck || !first.is_from_torch) {
    finding.summary += "; ";
    if (finding.ranks.size() > 1)
      finding.summary += fmt::format("as for rank {}, ", first.place.rank);
    finding.summary += stuck_text(first);
  }
  if (skipped) finding.evidence.push_back(*skipped);
  point_at(finding, first);
  if (first.is_dead()) {
    finding.evidence.push_back(
        fmt::format("rank {} has died since: {}", first.place.rank, first.reason));
  }
  finding.advice = skipped ? std::string(kSkippedAdvice) : late_advice(first);
  return finding;
}

Finding stopped_gpus_finding(const std::vector<Overtaken>& ranks) {
  Finding finding = ranks.front().waited->finding(Verdict::kGpuError);
  finding.cause = Cause::kGpuError;
  finding.evidence.clear();
  for (const auto& [waited, member, ahead] : ranks) {
    finding.ranks.push_back(member->rank);
    if (finding.evidence.size() == kMostLinksTold) continue;
    finding.evidence.push_back(fmt::format(
        "rank {} never saw the end of {}, while rank {} has finished up to #{} with it",
        member->rank, waited->name_for({member}), ahead->rank, ahead->channel->finished));
  }
  const Member& first = *ranks.front().member;
  finding.collective = {first.channel->group, first.pending()->sequence,
                        first.pending()->what.kind};
  const bool is_one = ranks.size() == 1;
  finding.summary = fmt::format(
      "the {} of {} stopped, as after a CUDA error: calls that the other ranks have finished are "
      "still open there",
      is_one ? "GPU" : "GPUs", ranks_text(finding.ranks));
  finding.advice = fmt::format(
      "look for a CUDA error in the {} of {}, and for an Xid in dmesg on {}",
      is_one ? "log" : "logs", ranks_text(finding.ranks), is_one ? "its host" : "their hosts");
  point_at(finding, *first.digest);
  return finding;
}

Finding latecomers_finding(const PendingCollective& waited,
                           const std::vector<const Member*>& members) {
  const Member& first = *members.front();
  Finding finding = waited.finding(Verdict::kLate);
  finding.ranks = ranks_of(members);
  finding.rank = first.rank;
  double longest_ms = 0;
  for (const Member* member : members)
    longest_ms = std::max(longest_ms, member->call(waited.sequence)->ms());
  finding.summary = fmt::format("{} entered {} {} {} after the first", ranks_text(finding.ranks),
                                owed_call(waited), members.size() > 1 ? "at least" : "about",
                                format_ms(waited.call->ms() - longest_ms));
  finding.advice =
      fmt::format("find out what delayed rank {}, or raise the timeout if such a delay is expected",
                  first.rank);
  if (!first.digest->busiest.empty()) {
    finding.where = first.digest->busiest.front().at;
    finding.summary +=
        fmt::format("; lately rank {} was mostly in {}", first.rank, code_text(*finding.where));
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
    const bool is_in_it = std::ranges::any_of(waited->comm->members, [&rank](const Member& member) {
      return member.digest == &rank && member.pending() != nullptr;
    });
    if (is_absent || is_in_it) {
      finding.summary +=
          (is_absent ? " and never entered " : " and never finished ") + owed_call(*waited);
    }
  }
  finding.summary += "; " + stuck_text(rank);
  finding.evidence.push_back(!rank.is_dead() ? "it does not run, as after SIGSTOP or in a debugger"
                             : rank.life == RankDigest::Life::kExited ? "it has exited"
                                                                      : rank.reason);
  point_at(finding, rank);
  finding.advice = fmt::format(
      fmt::runtime(!rank.is_dead() ? "find what stopped rank {}, and continue it with kill -CONT"
                   : rank.life == RankDigest::Life::kExited
                       ? "find out why rank {} ended before the others, as with fewer batches"
                       : "fix what ended rank {}; the other ranks' errors follow from it"),
      rank.place.rank);
  return finding;
}

Finding unknown_finding(const PendingCollective& waited, const std::vector<std::uint32_t>& ranks,
                        bool has_dumps) {
  Finding finding = waited.finding(Verdict::kNoDump);
  finding.ranks = ranks;
  if (ranks.size() == 1) finding.rank = ranks.front();
  finding.summary = fmt::format("{} no dump{}, and no other rank is missing from {}",
                                ranks_who(ranks, "has", "have"), has_dumps ? " of that time" : "",
                                owed_call(waited));
  if (has_dumps) {
    finding.evidence.emplace_back(
        "a dump that lacks calls which the others have finished was taken earlier, or did not "
        "record them");
    finding.advice = "dump all ranks at once while the job hangs";
    return finding;
  }
  finding.evidence.emplace_back(
      "a rank with no dump may be hung, cut off, killed or not recording, or its dump may be on "
      "another host");
  finding.advice =
      fmt::format("look for the dump of {} on {}{}", ranks_text(ranks),
                  ranks.size() == 1 ? "its host" : "their hosts",
                  waited.longest->digest->is_from_torch ? "" : ", with fr-dump --list");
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
  std::vector<std::uint32_t> finished;
  for (const Member& member : waited.comm->members) {
    const CollectiveRecord* call = member.call(waited.sequence);
    if (waited.comm->is_numbered_alike && call != nullptr &&
        call->state == CollectiveRecord::State::kDone)
      finished.push_back(member.rank);
  }
  if (!finished.empty())
    finding.evidence.push_back(ranks_who(finished, "has", "have") + " finished it");
  finding.advice =
      "check the links and devices of that group's hosts, and with NCCL run again with "
      "NCCL_DEBUG=INFO";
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
    link.skipped = sign_of_skipping(link.members, link.owed->call->what, *link.owed->comm);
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
    finding.evidence.push_back(fmt::format("{} in {}{}, and never entered {}",
                                           ranks_who(ranks, "waits", "wait"),
                                           link.instead->name_for(link.members),
                                           shared_line_text(link.members), owed_call(*link.owed)));
  }
  std::sort(finding.ranks.begin(), finding.ranks.end());
  finding.advice = finding.verdict == Verdict::kSkipped
                       ? kSkippedAdvice
                       : "make all ranks issue these calls in one order";
  if (!can_blame) {
    finding.summary = ranks_text(finding.ranks) + " wait for one another in a cycle";
    return finding;
  }
  const RankDigest& culprit = *odd.members.front()->digest;
  finding.summary =
      fmt::format("{} {} {} and went on to {}, which makes a cycle of waits; {}{}",
                  ranks_text(finding.ranks), odd.skipped ? "skipped" : "never entered",
                  owed_call(*odd.owed), odd.instead->name_for(odd.members),
                  odd.members.size() > 1 ? fmt::format("as for rank {}, ", culprit.place.rank) : "",
                  stuck_text(culprit));
  if (odd.skipped) finding.evidence.push_back(*odd.skipped);
  point_at(finding, culprit);
  return finding;
}

std::string ranks_who(const std::vector<std::uint32_t>& ranks, std::string_view one,
                      std::string_view several) {
  return fmt::format("{} {}", ranks_text(ranks), ranks.size() == 1 ? one : several);
}

std::string process_text(const RankDigest& rank) {
  return fmt::format("rank {} {} pid {} on {}", rank.place.rank, rank.is_dead() ? "was" : "is",
                     rank.pid, rank.host);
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
  if (rank.is_from_torch) {
    const bool waits = std::ranges::any_of(rank.channels, &Channel::pending);
    return (waits ? "it made its first open call in " : "it made its last call in ") +
           code_text(stay.at);
  }
  if (rank.is_dead()) {
    return "it was last in " + code_text(stay.at) +
           (stay.ms >= 1000 ? ", for " + format_ms(stay.ms) : "");
  }
  return fmt::format("for {} it has been {}in {}{}", format_ms(stay.ms),
                     stay.is_moving ? "looping " : "", code_text(stay.at),
                     stay.holds_gil ? ", holding the GIL" : "");
}

}  // namespace contprof::explain
