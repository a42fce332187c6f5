#include "fr_dump/analysis/explain/ranks/pending_collective.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/text.h"
#include "fr_dump/analysis/explain/ranks/hang_findings.h"
#include "fr_dump/model/wording.h"

namespace contprof::explain {
namespace {

bool has_failed(const CollectiveRecord& call) {
  return call.state == CollectiveRecord::State::kFailed;
}

// A receive can be posted long before it is needed, while the rank gets on with its work.
bool is_in_background(const Member& member, const CollectiveRecord& call, double long_ms) {
  if (member.channel->way == Channel::Way::kAll || has_failed(call)) return false;
  return std::ranges::any_of(member.digest->channels, [&](const Channel& channel) {
    return std::ranges::any_of(channel.calls, [&](const CollectiveRecord& later) {
      return later.state == CollectiveRecord::State::kDone &&
             static_cast<double>(later.start_ns - call.start_ns) / 1e6 >
                 std::max(long_ms, call.ms() / 2);
    });
  });
}

// Long, but not the longest: the first call of a job can take minutes.
double usual_wait_ms(const Channel& channel) {
  std::vector<std::uint32_t> waits = channel.waits;
  std::sort(waits.rbegin(), waits.rend());
  return waits.size() < 3 ? 0 : waits[2] * Channel::kWaitUnitMs;
}

std::string call_name(const Channel& channel, const CollectiveRecord& call) {
  if (channel.way == Channel::Way::kAll) {
    return fmt::format("{} #{} of group {}", call.what.kind, call.sequence, channel.group);
  }
  return fmt::format("{} #{} {} {} in group {}", call.what.kind, call.sequence,
                     channel.way == Channel::Way::kSend ? "to" : "from",
                     channel.peer < 0 ? "any rank" : fmt::format("rank {}", channel.peer),
                     channel.group);
}

// They all wait in one call, and in one state.
std::string one_wait_text(const std::vector<const Member*>& members) {
  const Member& longest =
      **std::ranges::max_element(members, {}, [](auto* member) { return member->pending()->ms(); });
  const CollectiveRecord& call = *longest.pending();
  const std::vector<std::uint32_t> ranks = ranks_of(members);
  const std::string name = call_name(*longest.channel, call);
  if (longest.digest->is_from_torch) return ranks_who(ranks, "waits", "wait") + " in " + name;
  const std::string time = (ranks.size() > 1 ? "up to " : "") + format_ms(call.ms());
  if (has_failed(call)) {
    return fmt::format("{} waited in {}, which failed after {}", ranks_text(ranks), name, time);
  }
  return fmt::format("{} waited in {} for {}", ranks_who(ranks, "has", "have"), name, time);
}

}  // namespace

std::vector<std::uint32_t> ranks_of(const std::vector<const Member*>& members) {
  std::vector<std::uint32_t> ranks;
  for (const Member* member : members) ranks.push_back(member->rank);
  return ranks;
}

std::optional<PendingCollective> pending_in(const Communicator& comm, double long_ms,
                                            bool has_timed_out) {
  PendingCollective waited;
  waited.comm = &comm;
  for (const Member& member : comm.members) {
    const CollectiveRecord* call = member.pending();
    if (call == nullptr) continue;
    const bool is_untimed = member.digest->is_from_torch;
    const bool is_long = is_untimed || call->ms() >= long_ms;
    if ((!is_long && !has_failed(*call)) || is_in_background(member, *call, long_ms)) continue;
    waited.waiting.push_back(&member);
    waited.is_long |= is_long;
    waited.is_trouble |= is_untimed || has_failed(*call) || has_timed_out ||
                         call->ms() > 3 * usual_wait_ms(*member.channel);
    if (waited.call == nullptr || call->sequence < waited.sequence ||
        (call->sequence == waited.sequence && call->ms() > waited.call->ms())) {
      waited.sequence = call->sequence;
      waited.longest = &member;
      waited.call = call;
    }
  }
  if (waited.call == nullptr) return std::nullopt;
  for (const Member& member : comm.members) {
    const bool is_absent =
        comm.is_numbered_alike ? member.entered() < waited.sequence : member.pending() == nullptr;
    if (member.digest == nullptr) {
      waited.unknown.push_back(member.rank);
    } else if (is_absent) {
      waited.absent.push_back(&member);
    }
  }
  return waited;
}

std::string PendingCollective::name() const { return call_name(*longest->channel, *call); }

std::string PendingCollective::name_for(const std::vector<const Member*>& members) const {
  const std::vector<std::uint32_t> ranks = ranks_of(members);
  const std::set<std::uint32_t> wanted(ranks.begin(), ranks.end());
  std::string shared;
  for (const Member* member : waiting) {
    if (!wanted.contains(member->rank)) continue;
    const std::string own = call_name(*member->channel, *member->pending());
    if (!shared.empty() && own != shared) return "calls of group " + comm->group;
    shared = own;
  }
  return shared;
}

std::string PendingCollective::wait_text() const {
  constexpr std::size_t kMostClauses = 3;
  std::map<std::tuple<std::uint64_t, std::string, bool>, std::vector<const Member*>> by_call;
  for (const Member* member : waiting) {
    const CollectiveRecord& own = *member->pending();
    by_call[{own.sequence, own.what.kind, has_failed(own)}].push_back(member);
  }
  std::string text;
  std::vector<std::uint32_t> rest;
  std::size_t clauses = 0;
  for (const auto& [key, members] : by_call) {
    if (++clauses > kMostClauses) {
      std::ranges::copy(ranks_of(members), std::back_inserter(rest));
    } else {
      text += (text.empty() ? "" : "; ") + one_wait_text(members);
    }
  }
  return rest.empty() ? text : text + "; " + ranks_text(rest) + " in other calls of that group";
}

Finding PendingCollective::finding(Verdict verdict) const {
  Finding finding;
  finding.verdict = verdict;
  finding.ms = call->ms();
  finding.collective = {comm->group, sequence, call->what.kind};
  finding.evidence.push_back(wait_text());
  return finding;
}

}  // namespace contprof::explain
