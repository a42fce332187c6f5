#include "fr_dump/analysis/explain/ranks/communicator.h"

#include <algorithm>
#include <set>
#include <tuple>

namespace contprof::explain {
namespace {

using Way = Channel::Way;

Member member_of(const RankDigests& ranks, std::uint32_t rank, const std::string& group, Way way,
                 std::int64_t peer) {
  const auto found = ranks.find(rank);
  if (found == ranks.end()) return {rank};
  const Channel* channel = found->second.channel(group, way, peer);
  if (channel == nullptr && found->second.lacks_channels) return {rank};
  return {rank, &found->second, channel};
}

// A rank that lacks a call which others have finished with it was not recording them, or the
// dump is that of a child which inherited its RANK. It must not be taken for late.
void drop_unrecorded(Communicator& comm) {
  std::uint64_t finished = 0;
  for (const Member& member : comm.members) {
    if (member.channel == nullptr) continue;
    for (const CollectiveRecord& call : member.channel->calls) {
      if (call.state == CollectiveRecord::State::kDone && needs_everyone(call.what.kind)) {
        finished = std::max(finished, call.sequence);
      }
    }
  }
  for (Member& member : comm.members) {
    const bool is_behind = member.entered() < finished;
    if (!is_behind || member.digest == nullptr || member.digest->is_dead()) continue;
    // Torch's dump may have no room for a group's calls, or leave out those that have finished.
    if (member.channel != nullptr || !member.digest->is_from_torch) member = {member.rank};
  }
}

void add_groups(const RankDigests& ranks, const std::string& name, const std::vector<Member>& seen,
                std::vector<Communicator>& comms) {
  // Groups with no rank in common can have one name.
  std::set<std::vector<RankRun>> memberships;
  for (const Member& member : seen) memberships.insert(member.channel->members);
  const bool is_from_plugin = seen.front().channel->is_from_plugin();
  std::set<std::uint32_t> placed;
  for (const std::vector<RankRun>& runs : memberships) {
    Communicator comm{name, Communicator::Kind::kGroup, is_from_plugin, true, {}};
    for (const std::uint32_t rank : ranks_in(runs)) {
      if (placed.insert(rank).second)
        comm.members.push_back(member_of(ranks, rank, name, Way::kAll, -1));
    }
    if (!comm.members.empty()) comms.push_back(std::move(comm));
  }
  Communicator rest{name, Communicator::Kind::kGroup, is_from_plugin, false, {}};
  for (const Member& member : seen) {
    if (!placed.contains(member.rank)) rest.members.push_back(member);
  }
  if (!rest.members.empty()) comms.push_back(std::move(rest));
}

Communicator pair_of(const RankDigests& ranks, const Channel& channel, std::uint32_t from,
                     std::uint32_t to) {
  Communicator comm{channel.group, Communicator::Kind::kPair, channel.is_from_plugin(), true, {}};
  comm.members = {member_of(ranks, from, channel.group, Way::kSend, to),
                  member_of(ranks, to, channel.group, Way::kRecv, from)};
  // Receives from anyone are not counted by sender, so the two numberings say nothing.
  const RankDigest* receiver = comm.members[1].digest;
  if (receiver != nullptr && receiver->channel(channel.group, Way::kRecv, -1) != nullptr) {
    comm.kind = Communicator::Kind::kAnySender;
  }
  return comm;
}

Communicator any_sender_to(const RankDigests& ranks, const Member& receiver) {
  const Channel& channel = *receiver.channel;
  Communicator comm{channel.group,
                    Communicator::Kind::kAnySender,
                    channel.is_from_plugin(),
                    !channel.members.empty(),
                    {receiver}};
  for (const std::uint32_t rank : ranks_in(channel.members)) {
    const auto found = ranks.find(rank);
    if (rank == receiver.rank) continue;
    comm.members.push_back({rank, found != ranks.end() ? &found->second : nullptr});
  }
  return comm;
}

bool is_numbered_alike(const Communicator& comm) {
  std::set<std::uint64_t> origins;
  for (const Member& member : comm.members) {
    if (member.channel == nullptr) continue;
    origins.insert(member.channel->counted_from);
    // Torch numbers a rank's sends and receives together, whoever their peer is.
    if (member.digest->is_from_torch && comm.kind == Communicator::Kind::kPair) return false;
  }
  return origins.size() <= 1 && comm.kind != Communicator::Kind::kAnySender;
}

}  // namespace

void reopen_unseen_calls(RankDigests& ranks) {
  struct Reopening {
    std::uint32_t rank;
    std::size_t channel;
    std::uint64_t after;
  };
  std::vector<Reopening> all;
  for (const Communicator& comm : communicators_of(ranks)) {
    if (comm.kind != Communicator::Kind::kGroup || !comm.is_numbered_alike) continue;
    std::uint64_t entered_by_all = UINT64_MAX;
    for (const Member& member : comm.members) {
      if (member.channel != nullptr) entered_by_all = std::min(entered_by_all, member.entered());
    }
    for (const Member& member : comm.members) {
      if (member.entered() <= entered_by_all) continue;
      const auto index = static_cast<std::size_t>(member.channel - member.digest->channels.data());
      all.push_back({member.rank, index, entered_by_all});
    }
  }
  for (const auto& [rank, channel, after] : all) {
    RankDigest& digest = ranks.at(rank);
    for (CollectiveRecord& call : digest.channels[channel].calls) {
      const bool is_unseen = call.state == CollectiveRecord::State::kUnseen;
      if (!is_unseen || call.sequence <= after || !needs_everyone(call.what.kind)) continue;
      call.state = CollectiveRecord::State::kOpen;
      call.end_ns = digest.is_from_torch ? call.start_ns : digest.end_ns;
    }
  }
}

std::vector<Communicator> communicators_of(const RankDigests& ranks) {
  std::vector<Communicator> comms;
  std::map<std::string, std::vector<Member>> groups;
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
          comms.push_back(pair_of(ranks, channel, from, to));
        }
      } else if (channel.pending() != nullptr) {
        comms.push_back(any_sender_to(ranks, {rank, &digest, &channel}));
      }
    }
  }
  for (const auto& [name, seen] : groups) add_groups(ranks, name, seen, comms);
  for (Communicator& comm : comms) {
    comm.is_numbered_alike = is_numbered_alike(comm);
    if (comm.kind == Communicator::Kind::kGroup && comm.is_numbered_alike) drop_unrecorded(comm);
  }
  std::ranges::stable_sort(comms, {}, [](const Communicator& comm) {
    return std::pair(comm.is_from_plugin, comm.kind);
  });
  return comms;
}

}  // namespace contprof::explain
