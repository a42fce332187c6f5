#include "fr_dump/analysis/explain/ranks/job.h"

#include <algorithm>
#include <set>
#include <tuple>

namespace contprof {
namespace {

using Way = Channel::Way;

Seat seat_of(const RankDigests& ranks, std::uint32_t rank, const std::string& group, Way way,
             std::int64_t peer) {
  const auto found = ranks.find(rank);
  if (found == ranks.end()) return {rank};
  const Channel* channel = found->second.channel(group, way, peer);
  if (channel == nullptr && found->second.lacks_channels) return {rank};
  return {rank, &found->second, channel};
}

// A rank that lacks a call which others have finished with it was not recording them, or the
// dump is that of a child which inherited its RANK. It must not be taken for late.
void distrust_the_blind(Party& party) {
  std::uint64_t finished = 0;
  for (const Seat& seat : party.seats) {
    if (seat.channel == nullptr) continue;
    for (const CollectiveRecord& call : seat.channel->calls) {
      if (call.state == CollectiveRecord::State::kDone && needs_everyone(call.what.kind)) {
        finished = std::max(finished, call.sequence);
      }
    }
  }
  for (Seat& seat : party.seats) {
    const bool is_behind = seat.entered() < finished;
    if (is_behind && !(seat.digest != nullptr && seat.digest->is_dead())) seat = {seat.rank};
  }
}

void add_groups(const RankDigests& ranks, const std::string& name, const std::vector<Seat>& seen,
                std::vector<Party>& parties) {
  // Groups with no rank in common can have one name.
  std::set<std::vector<RankRun>> memberships;
  for (const Seat& seat : seen) memberships.insert(seat.channel->members);
  const bool is_from_plugin = seen.front().channel->is_from_plugin();
  std::set<std::uint32_t> seated;
  for (const std::vector<RankRun>& runs : memberships) {
    Party party{name, Party::Kind::kGroup, is_from_plugin, true, {}};
    for (const std::uint32_t rank : ranks_in(runs)) {
      if (seated.insert(rank).second)
        party.seats.push_back(seat_of(ranks, rank, name, Way::kAll, -1));
    }
    if (!party.seats.empty()) parties.push_back(std::move(party));
  }
  Party rest{name, Party::Kind::kGroup, is_from_plugin, false, {}};
  for (const Seat& seat : seen) {
    if (!seated.contains(seat.rank)) rest.seats.push_back(seat);
  }
  if (!rest.seats.empty()) parties.push_back(std::move(rest));
}

Party pair_of(const RankDigests& ranks, const Channel& channel, std::uint32_t from,
              std::uint32_t to) {
  Party party{channel.group, Party::Kind::kPair, channel.is_from_plugin(), true, {}};
  party.seats = {seat_of(ranks, from, channel.group, Way::kSend, to),
                 seat_of(ranks, to, channel.group, Way::kRecv, from)};
  // Receives from anyone are not counted by sender, so the two numberings say nothing.
  const RankDigest* receiver = party.seats[1].digest;
  if (receiver != nullptr && receiver->channel(channel.group, Way::kRecv, -1) != nullptr) {
    party.kind = Party::Kind::kAnySender;
  }
  return party;
}

Party any_sender_to(const RankDigests& ranks, const Seat& receiver) {
  const Channel& channel = *receiver.channel;
  Party party{channel.group,
              Party::Kind::kAnySender,
              channel.is_from_plugin(),
              !channel.members.empty(),
              {receiver}};
  for (const std::uint32_t rank : ranks_in(channel.members)) {
    const auto found = ranks.find(rank);
    if (rank == receiver.rank) continue;
    party.seats.push_back({rank, found != ranks.end() ? &found->second : nullptr});
  }
  return party;
}

bool is_numbered_alike(const Party& party) {
  std::set<std::uint64_t> origins;
  for (const Seat& seat : party.seats) {
    if (seat.channel != nullptr) origins.insert(seat.channel->counted_from);
  }
  return origins.size() <= 1 && party.kind != Party::Kind::kAnySender;
}

}  // namespace

void reopen_unseen_calls(RankDigests& ranks) {
  struct Reopening {
    std::uint32_t rank;
    std::size_t channel;
    std::uint64_t after;
  };
  std::vector<Reopening> all;
  for (const Party& party : parties_of(ranks)) {
    if (party.kind != Party::Kind::kGroup || !party.is_numbered_alike) continue;
    std::uint64_t entered_by_all = UINT64_MAX;
    for (const Seat& seat : party.seats) {
      if (seat.channel != nullptr) entered_by_all = std::min(entered_by_all, seat.entered());
    }
    for (const Seat& seat : party.seats) {
      if (seat.entered() <= entered_by_all) continue;
      const auto index = static_cast<std::size_t>(seat.channel - seat.digest->channels.data());
      all.push_back({seat.rank, index, entered_by_all});
    }
  }
  for (const auto& [rank, channel, after] : all) {
    RankDigest& digest = ranks.at(rank);
    for (CollectiveRecord& call : digest.channels[channel].calls) {
      const bool is_unseen = call.state == CollectiveRecord::State::kUnseen;
      if (!is_unseen || call.sequence <= after || !needs_everyone(call.what.kind)) continue;
      call.state = CollectiveRecord::State::kOpen;
      call.end_ns = digest.end_ns;
    }
  }
}

std::vector<Party> parties_of(const RankDigests& ranks) {
  std::vector<Party> parties;
  std::map<std::string, std::vector<Seat>> groups;
  std::set<std::tuple<std::string, std::uint32_t, std::uint32_t>> pairs;
  for (const auto& [rank, digest] : ranks) {
    for (const Channel& channel : digest.channels) {
      if (channel.way == Way::kAll) {
        groups[channel.group].push_back({rank, &digest, &channel});
      } else if (channel.peer >= 0) {
        const auto peer = static_cast<std::uint32_t>(channel.peer);
        const std::uint32_t from = channel.way == Way::kSend ? rank : peer;
        const std::uint32_t to = channel.way == Way::kSend ? peer : rank;
        if (pairs.emplace(channel.group, from, to).second) {
          parties.push_back(pair_of(ranks, channel, from, to));
        }
      } else if (channel.pending() != nullptr) {
        parties.push_back(any_sender_to(ranks, {rank, &digest, &channel}));
      }
    }
  }
  for (const auto& [name, seen] : groups) add_groups(ranks, name, seen, parties);
  for (Party& party : parties) {
    party.is_numbered_alike = is_numbered_alike(party);
    if (party.kind == Party::Kind::kGroup && party.is_numbered_alike) distrust_the_blind(party);
  }
  std::ranges::stable_sort(
      parties, {}, [](const Party& party) { return std::pair(party.is_from_plugin, party.kind); });
  return parties;
}

}  // namespace contprof
