#include "fr_dump/input/job/torch_job.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "fr_dump/model/wording.h"

namespace contprof {
namespace {

using flight_recorder::TorchDump;
using DumpsByRank = std::map<std::uint32_t, const TorchDump*>;

// The name without its rank tells one backend's files from another's.
std::string name_pattern(const TorchDump& dump) {
  std::string name = std::filesystem::path(dump.file).filename();
  const std::string rank = std::to_string(dump.digest.place.rank);
  const std::size_t at = name.rfind(rank);
  return at != name.npos ? name.erase(at, rank.size()) : name;
}

bool has_open_call(const DumpsByRank& dumps) {
  return std::ranges::any_of(dumps, [](const auto& one) {
    return std::ranges::any_of(one.second->digest.channels, &Channel::pending);
  });
}

// If a rank has several files, they are of several runs, each in its folder, or of several
// backends, each with its prefix. Of runs the newest is taken, and of backends one that waits.
DumpsByRank one_for_each_rank(const std::vector<TorchDump>& dumps) {
  enum Split : std::uint8_t { kByFolder = 1, kByName = 2 };
  std::map<std::pair<std::string, std::string>, DumpsByRank> sets;
  int split = 0;
  for (bool has_twins = true; has_twins && split <= (kByFolder | kByName); ++split) {
    sets.clear();
    has_twins = false;
    for (const TorchDump& dump : dumps) {
      const std::string folder = std::filesystem::path(dump.file).parent_path();
      DumpsByRank& set = sets[{(split & kByFolder) != 0 ? folder : "",
                               (split & kByName) != 0 ? name_pattern(dump) : ""}];
      has_twins |= !set.emplace(dump.digest.place.rank, &dump).second;
    }
  }
  const auto last_ns = [](const auto& set) {
    std::int64_t ns = 0;
    for (const auto& [rank, dump] : set.second) ns = std::max(ns, dump->digest.end_ns);
    return ns;
  };
  const std::string newest_folder = std::ranges::max_element(sets, {}, last_ns)->first.first;
  return std::ranges::max_element(sets, {},
                                  [&](const auto& set) {
                                    return std::tuple(set.first.first == newest_folder,
                                                      has_open_call(set.second), last_ns(set));
                                  })
      ->second;
}

// What the ranks that list calls of a group show of it.
struct ListedGroup {
  std::uint64_t entered = 0;
  std::optional<std::int64_t> offset;
};

// A rank that lists no call of a group has either finished the others' calls or not come to them.
void add_unlisted_calls(const TorchDump& dump, const std::map<std::string, ListedGroup>& listed,
                        RankDigest& digest) {
  for (const auto& [name, group] : dump.groups) {
    const auto others = listed.find(name);
    if (others == listed.end() || digest.channel(name, Channel::Way::kAll, -1) != nullptr) continue;
    const auto& [most_entered, offset] = others->second;
    std::uint64_t finished = group.collectives;
    if (finished == 0 && offset && group.enqueued && group.enqueued == group.completed) {
      finished = *group.enqueued + *offset;
    }
    // A larger number is one of sends and receives.
    if (finished == 0 || finished > most_entered) continue;
    Channel& channel = digest.channels.emplace_back();
    channel.group = name;
    channel.members = group.members;
    channel.calls.emplace_back().sequence = channel.finished = finished;
  }
}

std::uint32_t world_size_of(const DumpsByRank& dumps) {
  std::uint32_t last = dumps.rbegin()->first;
  for (const auto& [rank, dump] : dumps) {
    for (const auto& [name, group] : dump->groups) {
      for (const RankRun& run : group.members)
        last = std::max(last, run.first + (run.count - 1) * run.step);
    }
  }
  return last + 1;
}

void describe_torch_job(std::size_t unused_files, bool has_open_calls, RankSet& ranks) {
  std::vector<std::uint32_t> present;
  for (std::uint32_t rank = 0; rank < ranks.world_size; ++rank) {
    (ranks.digests.contains(rank) ? present : ranks.missing_ranks).push_back(rank);
  }
  ranks.notes.push_back(fmt::format("the dumps of torch's flight recorder, from {} of {}",
                                    ranks_text(present), ranks.world_size));
  if (!ranks.missing_ranks.empty()) {
    ranks.notes.push_back("there was nothing from " + ranks_text(ranks.missing_ranks));
  }
  if (has_open_calls) {
    ranks.notes.emplace_back(
        "these files do not say when they were written, so any unfinished call counts as stuck");
  }
  if (unused_files != 0) {
    ranks.notes.push_back(
        "left out: " + counted(unused_files, "file") +
        " of other runs or backends; to explain one of those, give only its files");
  }
}

}  // namespace

RankSet ranks_of_torch_dumps(const std::vector<TorchDump>& dumps) {
  RankSet ranks;
  if (dumps.empty()) return ranks;
  const DumpsByRank chosen = one_for_each_rank(dumps);
  ranks.world_size = world_size_of(chosen);
  std::map<std::string, ListedGroup> listed;
  std::set<std::string> default_groups;
  for (const auto& [rank, dump] : chosen) {
    for (const Channel& channel : dump->digest.channels) {
      const TorchDump::Group& own = dump->groups.at(channel.group);
      if (own.is_default) default_groups.insert(channel.group);
      if (channel.way != Channel::Way::kAll) continue;
      ListedGroup& group = listed[channel.group];
      group.entered = std::max(group.entered, channel.entered());
      if (own.offset) group.offset = own.offset;
    }
  }
  for (const auto& [rank, dump] : chosen) {
    RankDigest& digest = ranks.digests[rank] = dump->digest;
    digest.place.world_size = ranks.world_size;
    add_unlisted_calls(*dump, listed, digest);
    // Some versions give the default group no members.
    for (Channel& channel : digest.channels) {
      if (channel.members.empty() && channel.peer < 0 && default_groups.contains(channel.group))
        channel.members = {{0, ranks.world_size}};
    }
    ranks.used.push_back({rank, dump->file, {}});
  }
  describe_torch_job(dumps.size() - chosen.size(), has_open_call(chosen), ranks);
  return ranks;
}

}  // namespace contprof
