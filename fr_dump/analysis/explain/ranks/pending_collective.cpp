#include "fr_dump/analysis/explain/ranks/pending_collective.h"

#include <fmt/core.h>

#include <algorithm>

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
    if (call == nullptr || (!has_failed(*call) && call->ms() < long_ms)) continue;
    if (is_in_background(member, *call, long_ms)) continue;
    waited.waiting.push_back(&member);
    waited.is_long |= call->ms() >= long_ms;
    waited.is_trouble |=
        has_failed(*call) || has_timed_out || call->ms() > 3 * usual_wait_ms(*member.channel);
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

std::string PendingCollective::name() const {
  const Channel& channel = *longest->channel;
  if (channel.way == Channel::Way::kAll) {
    return fmt::format("{} #{} of group {}", call->what.kind, sequence, comm->group);
  }
  return fmt::format("{} #{} {} {} in group {}", call->what.kind, sequence,
                     channel.way == Channel::Way::kSend ? "to" : "from",
                     channel.peer < 0 ? "any rank" : fmt::format("rank {}", channel.peer),
                     comm->group);
}

std::string PendingCollective::wait_text() const {
  const std::vector<std::uint32_t> ranks = ranks_of(waiting);
  const std::string time = (ranks.size() > 1 ? "up to " : "") + format_ms(call->ms());
  if (has_failed(*call)) {
    return fmt::format("{} waited in {}, which failed after {}", ranks_text(ranks), name(), time);
  }
  return fmt::format("{} waited in {} for {}", ranks_who(ranks, "has", "have"), name(), time);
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
