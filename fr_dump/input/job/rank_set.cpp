#include "fr_dump/input/job/rank_set.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "fr_dump/model/wording.h"

namespace contprof {
namespace {

struct JobIncident {
  std::string id;
  std::vector<const RankInput*> inputs;
  std::int64_t time_ns = 0;  // on rank 0's clock, as well as is known
};

// Each host's clock offset: as measured, or as follows from an incident shared with a known host.
std::map<std::string, std::int64_t> host_offsets(const std::vector<JobIncident>& incidents) {
  std::map<std::string, std::int64_t> offsets;
  for (const JobIncident& incident : incidents) {
    for (const RankInput* one : incident.inputs) {
      const RankInfo& place = one->head.place;
      if (place.clock_error_ns >= 0) offsets[one->head.host] = place.clock_offset_ns;
    }
  }
  for (const bool may_assume : {false, true}) {
    for (const JobIncident& incident : incidents) {
      std::vector<const RankInput*> living = incident.inputs;
      std::erase_if(
          living, [](const RankInput* one) { return one->head.life == RankDigest::Life::kKilled; });
      auto known =
          std::ranges::find_if(living, [&](auto* one) { return offsets.contains(one->head.host); });
      if (known == living.end() && may_assume && living.size() > 1) known = living.begin();
      if (known == living.end()) continue;
      const std::int64_t time_ns = (*known)->head.end_ns + offsets[(*known)->head.host];
      constexpr std::int64_t kLargest = std::int64_t{1} << 61;
      for (const RankInput* one : living) {
        offsets.try_emplace(one->head.host,
                            std::clamp(time_ns - one->head.end_ns, -kLargest, kLargest));
      }
    }
  }
  return offsets;
}

// The newest first. Times of files say nothing, as dumps are copied together from many hosts.
std::vector<JobIncident> incidents_of(const std::vector<RankInput>& inputs) {
  std::map<std::string, JobIncident> by_id;
  for (const RankInput& one : inputs) {
    JobIncident& incident = by_id[one.head.incident.empty() ? one.file : one.head.incident];
    incident.id = one.head.incident;
    incident.inputs.push_back(&one);
  }
  std::vector<JobIncident> incidents;
  for (auto& [id, incident] : by_id) {
    std::ranges::stable_sort(incident.inputs, {}, [](const RankInput* one) {
      return std::tuple(one->head.is_dead(), one->head.place.rank, one->is_log);
    });
    incidents.push_back(std::move(incident));
  }
  std::map<std::string, std::int64_t> offsets = host_offsets(incidents);
  for (JobIncident& incident : incidents) {
    const RankDigest& head = incident.inputs.front()->head;
    const bool is_measured = head.place.clock_error_ns >= 0;
    incident.time_ns =
        head.end_ns + (is_measured ? head.place.clock_offset_ns : offsets[head.host]);
  }
  std::ranges::stable_sort(incidents, std::greater(), &JobIncident::time_ns);
  return incidents;
}

// One that has made collectives, if there is any.
std::optional<RankDigest> representative_of(const JobIncident& incident) {
  for (const RankInput* one : incident.inputs) {
    if (RankDigest digest = one->read(); !digest.channels.empty()) return digest;
  }
  return std::nullopt;
}

// The earlier dumps of a hang show more than those of the crashes and kills that ended it.
std::size_t living_ranks(const JobIncident* incident) {
  std::set<std::uint32_t> ranks;
  for (const RankInput* one : incident->inputs) {
    if (!one->head.is_dead()) ranks.insert(one->head.place.rank);
  }
  return ranks.size();
}

// A job that is restarted can fail again at the same call, in other processes.
bool are_of_two_runs(const JobIncident& a, const JobIncident& b) {
  std::set<std::uint32_t> ranks;
  // Containers on different hosts have the same pids.
  const auto process_of = [](const RankDigest& one) {
    return std::tuple(one.place.rank, one.pid, std::string_view(one.host));
  };
  std::set<std::tuple<std::uint32_t, std::uint32_t, std::string_view>> processes;
  for (const RankInput* one : a.inputs) {
    ranks.insert(one->head.place.rank);
    processes.insert(process_of(one->head));
  }
  bool is_replaced = false;
  for (const RankInput* one : b.inputs) {
    if (processes.contains(process_of(one->head))) return false;
    is_replaced |= ranks.contains(one->head.place.rank);
  }
  return is_replaced;
}

class RankSelector {
 public:
  explicit RankSelector(const std::vector<RankInput>& inputs) : incidents_(incidents_of(inputs)) {}
  RankSet choose();

 private:
  std::vector<const JobIncident*> newest_episode();
  void take(const RankInput& input, bool is_of_main_incident);
  void describe(const JobIncident& main, std::size_t unused_incidents);

  std::vector<JobIncident> incidents_;
  std::optional<RankDigest> anchor_;
  RankSet result_;
  std::map<std::uint32_t, const RankInput*> chosen_;
  std::vector<std::uint32_t> claimed_twice_;
};

std::vector<const JobIncident*> RankSelector::newest_episode() {
  std::vector<const JobIncident*> episode;
  std::vector<const JobIncident*> silent;
  for (const JobIncident& incident : incidents_) {
    std::optional<RankDigest> representative = representative_of(incident);
    if (!representative) {
      silent.push_back(&incident);
    } else if (!anchor_ || (are_of_one_moment(*anchor_, *representative) &&
                            std::ranges::none_of(episode, [&incident](const JobIncident* later) {
                              return are_of_two_runs(*later, incident);
                            }))) {
      if (!anchor_) anchor_ = std::move(representative);
      episode.push_back(&incident);
    }
  }
  // A later run that failed before its first collective is what the user has come for.
  constexpr std::int64_t kSameRunNs = 30'000'000'000;
  const JobIncident& newest = incidents_.front();
  if (anchor_ && newest.time_ns - kSameRunNs > episode.front()->time_ns &&
      (are_of_two_runs(*episode.front(), newest) ||
       !are_of_one_moment(*anchor_, newest.inputs.front()->read()))) {
    anchor_.reset();
    episode.clear();
  }
  std::ranges::stable_sort(episode, std::greater(), living_ranks);
  // A rank that hangs or dies before its first collective has none to show.
  episode.insert(episode.end(), silent.begin(), anchor_ ? silent.end() : silent.begin() + 1);
  return episode;
}

void RankSelector::take(const RankInput& input, bool is_of_main_incident) {
  const std::uint32_t rank = input.head.place.rank;
  const auto held = result_.digests.find(rank);
  if (held != result_.digests.end()) {
    const RankDigest& first = held->second;
    const bool is_other_process = first.pid != input.head.pid || first.host != input.head.host;
    if (is_other_process && is_of_main_incident) claimed_twice_.push_back(rank);
    // A child that inherits RANK makes no collectives.
    if (!is_other_process || !first.channels.empty()) return;
  }
  RankDigest digest = input.read();
  if (held != result_.digests.end() && digest.channels.empty()) return;
  if (!is_of_main_incident && anchor_ && !are_of_one_moment(*anchor_, digest)) return;
  result_.digests[rank] = std::move(digest);
  chosen_[rank] = &input;
}

void RankSelector::describe(const JobIncident& main, std::size_t unused_incidents) {
  result_.incident = main.id;
  std::vector<std::uint32_t> own;
  std::vector<std::uint32_t> borrowed;
  std::size_t lines = 0;
  for (const auto& [rank, input] : chosen_) {
    result_.used.push_back({rank, input->file, input->head.incident});
    result_.world_size = std::max(
        {result_.world_size, rank + 1, std::min(input->head.place.world_size, kMostRanks)});
    (input->head.incident == main.id ? own : borrowed).push_back(rank);
    lines += input->is_log ? 1 : 0;
  }
  for (std::uint32_t rank = 0; rank < result_.world_size; ++rank) {
    if (!chosen_.contains(rank)) result_.missing_ranks.push_back(rank);
  }
  const char* form = lines == 0                ? "dumps"
                     : lines == chosen_.size() ? "log lines"
                                               : "dumps and log lines";
  result_.notes.push_back(fmt::format("the {} of incident {}, from {} of {}", form, main.id,
                                      ranks_text(own), result_.world_size));
  if (!borrowed.empty()) {
    result_.notes.push_back(fmt::format(
        "also the dumps of {} from other incidents at the same moment", ranks_text(borrowed)));
  }
  if (!result_.missing_ranks.empty()) {
    result_.notes.push_back("there was nothing from " + ranks_text(result_.missing_ranks));
  }
  if (!claimed_twice_.empty()) {
    result_.notes.push_back("several processes claim to be " + ranks_text(claimed_twice_) +
                            "; the one that makes collectives was used");
  }
  if (unused_incidents != 0) {
    result_.notes.push_back("left out: " + counted(unused_incidents, "other incident") +
                            "; to explain one, give one of its files");
  }
}

RankSet RankSelector::choose() {
  const std::vector<const JobIncident*> episode = newest_episode();
  const JobIncident& main = *episode.front();
  if (anchor_) anchor_ = representative_of(main);
  for (const JobIncident* incident : episode) {
    for (const RankInput* one : incident->inputs) take(*one, incident == &main);
  }
  std::set<std::string> used;
  for (const auto& [rank, input] : chosen_) used.insert(input->head.incident);
  describe(main, incidents_.size() - std::min(used.size(), incidents_.size()));
  return std::move(result_);
}

}  // namespace

RankSet choose_ranks(const std::vector<RankInput>& inputs) {
  return inputs.empty() ? RankSet() : RankSelector(inputs).choose();
}

}  // namespace contprof
