#include "fr_dump/analysis/explain/ranks/meeting.h"

#include <algorithm>

#include "fr_dump/model/wording.h"

namespace contprof {
namespace {

bool has_failed(const CollectiveRecord& call) {
  return call.state == CollectiveRecord::State::kFailed;
}

// A receive can be posted long before it is needed, while the rank gets on with its work.
bool is_in_background(const Seat& seat, const CollectiveRecord& call, double long_ms) {
  if (seat.channel->way == Channel::Way::kAll || has_failed(call)) return false;
  return std::ranges::any_of(seat.digest->channels, [&](const Channel& channel) {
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

std::vector<std::uint32_t> ranks_of(const std::vector<const Seat*>& seats) {
  std::vector<std::uint32_t> ranks;
  for (const Seat* seat : seats) ranks.push_back(seat->rank);
  return ranks;
}

std::optional<Meeting> meeting_of(const Party& party, double long_ms, bool has_timed_out) {
  Meeting meeting;
  meeting.party = &party;
  for (const Seat& seat : party.seats) {
    const CollectiveRecord* call = seat.pending();
    if (call == nullptr || (!has_failed(*call) && call->ms() < long_ms)) continue;
    if (is_in_background(seat, *call, long_ms)) continue;
    meeting.waiting.push_back(&seat);
    meeting.is_long |= call->ms() >= long_ms;
    meeting.is_trouble |=
        has_failed(*call) || has_timed_out || call->ms() > 3 * usual_wait_ms(*seat.channel);
    if (meeting.call == nullptr || call->sequence < meeting.sequence ||
        (call->sequence == meeting.sequence && call->ms() > meeting.call->ms())) {
      meeting.sequence = call->sequence;
      meeting.longest = &seat;
      meeting.call = call;
    }
  }
  if (meeting.call == nullptr) return std::nullopt;
  for (const Seat& seat : party.seats) {
    const bool is_absent =
        party.is_numbered_alike ? seat.entered() < meeting.sequence : seat.pending() == nullptr;
    if (seat.digest == nullptr) {
      meeting.unknown.push_back(seat.rank);
    } else if (is_absent) {
      meeting.absent.push_back(&seat);
    }
  }
  return meeting;
}

std::string Meeting::name() const {
  const Channel& channel = *longest->channel;
  if (channel.way == Channel::Way::kAll) {
    return fmt::format("{} #{} of group {}", call->what.kind, sequence, party->group);
  }
  return fmt::format("{} #{} {} {} in group {}", call->what.kind, sequence,
                     channel.way == Channel::Way::kSend ? "to" : "from",
                     channel.peer < 0 ? "any rank" : fmt::format("rank {}", channel.peer),
                     party->group);
}

std::string Meeting::wait_text() const {
  const std::vector<std::uint32_t> ranks = ranks_of(waiting);
  const std::string time = (ranks.size() > 1 ? "up to " : "") + format_ms(call->ms());
  if (has_failed(*call)) {
    return fmt::format("{} waited in {}, which failed after {}", ranks_text(ranks), name(), time);
  }
  return fmt::format("{} waited in {} for {}", ranks_who(ranks, "has", "have"), name(), time);
}

Finding Meeting::finding(std::string_view verdict) const {
  Finding finding;
  finding.verdict = verdict;
  finding.ms = call->ms();
  finding.collective = {party->group, sequence, call->what.kind};
  finding.evidence.push_back(wait_text());
  return finding;
}

}  // namespace contprof
