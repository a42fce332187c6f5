#include "fr_dump/analysis/explain/ranks/witness.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "fr_dump/model/wording.h"

namespace contprof {
namespace {

struct Sighting {
  std::string id;
  std::vector<const Witness*> witnesses;
  std::int64_t time_ns = 0;  // on rank 0's clock, as well as is known
};

// Each host's clock offset: as measured, or as follows from an incident shared with a known host.
std::map<std::string, std::int64_t> host_offsets(const std::vector<Sighting>& incidents) {
  std::map<std::string, std::int64_t> offsets;
  for (const Sighting& incident : incidents) {
    for (const Witness* one : incident.witnesses) {
      const RankInfo& place = one->head.place;
      if (place.clock_error_ns >= 0) offsets[one->head.host] = place.clock_offset_ns;
    }
  }
  for (const bool may_assume : {false, true}) {
    for (const Sighting& incident : incidents) {
      std::vector<const Witness*> living = incident.witnesses;
      std::erase_if(living,
                    [](const Witness* one) { return one->head.life == RankDigest::Life::kKilled; });
      auto known =
          std::ranges::find_if(living, [&](auto* one) { return offsets.contains(one->head.host); });
      if (known == living.end() && may_assume && living.size() > 1) known = living.begin();
      if (known == living.end()) continue;
      const std::int64_t time_ns = (*known)->head.end_ns + offsets[(*known)->head.host];
      constexpr std::int64_t kLargest = std::int64_t{1} << 61;
      for (const Witness* one : living) {
        offsets.try_emplace(one->head.host,
                            std::clamp(time_ns - one->head.end_ns, -kLargest, kLargest));
      }
    }
  }
  return offsets;
}

// The newest first. Times of files say nothing, as dumps are copied together from many hosts.
std::vector<Sighting> incidents_of(const std::vector<Witness>& witnesses) {
  std::map<std::string, Sighting> by_id;
  for (const Witness& one : witnesses) {
    Sighting& incident = by_id[one.head.incident.empty() ? one.file : one.head.incident];
    incident.id = one.head.incident;
    incident.witnesses.push_back(&one);
  }
  std::vector<Sighting> incidents;
  for (auto& [id, incident] : by_id) {
    std::ranges::stable_sort(incident.witnesses, {}, [](const Witness* one) {
      return std::tuple(one->head.is_dead(), one->head.place.rank, one->is_log);
    });
    incidents.push_back(std::move(incident));
  }
  std::map<std::string, std::int64_t> offsets = host_offsets(incidents);
  for (Sighting& incident : incidents) {
    const RankDigest& head = incident.witnesses.front()->head;
    const bool is_measured = head.place.clock_error_ns >= 0;
    incident.time_ns =
        head.end_ns + (is_measured ? head.place.clock_offset_ns : offsets[head.host]);
  }
  std::ranges::stable_sort(incidents, std::greater(), &Sighting::time_ns);
  return incidents;
}

// One that has made collectives, if there is any.
std::optional<RankDigest> spokesman_of(const Sighting& incident) {
  for (const Witness* one : incident.witnesses) {
    if (RankDigest digest = one->read(); !digest.channels.empty()) return digest;
  }
  return std::nullopt;
}

// The earlier dumps of a hang show more than those of the crashes and kills that ended it.
std::size_t living_ranks(const Sighting* incident) {
  std::set<std::uint32_t> ranks;
  for (const Witness* one : incident->witnesses) {
    if (!one->head.is_dead()) ranks.insert(one->head.place.rank);
  }
  return ranks.size();
}

// A job that is restarted can fail again at the same call, in other processes.
bool are_of_two_runs(const Sighting& a, const Sighting& b) {
  std::set<std::uint32_t> ranks;
  // Containers on different hosts have the same pids.
  const auto process_of = [](const RankDigest& one) {
    return std::tuple(one.place.rank, one.pid, std::string_view(one.host));
  };
  std::set<std::tuple<std::uint32_t, std::uint32_t, std::string_view>> processes;
  for (const Witness* one : a.witnesses) {
    ranks.insert(one->head.place.rank);
    processes.insert(process_of(one->head));
  }
  bool is_replaced = false;
  for (const Witness* one : b.witnesses) {
    if (processes.contains(process_of(one->head))) return false;
    is_replaced |= ranks.contains(one->head.place.rank);
  }
  return is_replaced;
}

class Chooser {
 public:
  explicit Chooser(const std::vector<Witness>& witnesses) : incidents_(incidents_of(witnesses)) {}
  Testimony choose();

 private:
  std::vector<const Sighting*> newest_episode();
  void take(const Witness& witness, bool is_of_main_incident);
  void describe(const Sighting& main, std::size_t unused_incidents);

  std::vector<Sighting> incidents_;
  std::optional<RankDigest> anchor_;
  Testimony result_;
  std::map<std::uint32_t, const Witness*> chosen_;
  std::vector<std::uint32_t> claimed_twice_;
};

std::vector<const Sighting*> Chooser::newest_episode() {
  std::vector<const Sighting*> episode;
  std::vector<const Sighting*> silent;
  for (const Sighting& incident : incidents_) {
    std::optional<RankDigest> spokesman = spokesman_of(incident);
    if (!spokesman) {
      silent.push_back(&incident);
    } else if (!anchor_ || (are_of_one_moment(*anchor_, *spokesman) &&
                            std::ranges::none_of(episode, [&incident](const Sighting* later) {
                              return are_of_two_runs(*later, incident);
                            }))) {
      if (!anchor_) anchor_ = std::move(spokesman);
      episode.push_back(&incident);
    }
  }
  // A later run that failed before its first collective is what the user has come for.
  constexpr std::int64_t kSameRunNs = 30'000'000'000;
  const Sighting& newest = incidents_.front();
  if (anchor_ && newest.time_ns - kSameRunNs > episode.front()->time_ns &&
      (are_of_two_runs(*episode.front(), newest) ||
       !are_of_one_moment(*anchor_, newest.witnesses.front()->read()))) {
    anchor_.reset();
    episode.clear();
  }
  std::ranges::stable_sort(episode, std::greater(), living_ranks);
  // A rank that hangs or dies before its first collective has none to show.
  episode.insert(episode.end(), silent.begin(), anchor_ ? silent.end() : silent.begin() + 1);
  return episode;
}

void Chooser::take(const Witness& witness, bool is_of_main_incident) {
  const std::uint32_t rank = witness.head.place.rank;
  const auto held = result_.ranks.find(rank);
  if (held != result_.ranks.end()) {
    const RankDigest& first = held->second;
    const bool is_other_process = first.pid != witness.head.pid || first.host != witness.head.host;
    if (is_other_process && is_of_main_incident) claimed_twice_.push_back(rank);
    // A child that inherits RANK makes no collectives.
    if (!is_other_process || !first.channels.empty()) return;
  }
  RankDigest digest = witness.read();
  if (held != result_.ranks.end() && digest.channels.empty()) return;
  if (!is_of_main_incident && anchor_ && !are_of_one_moment(*anchor_, digest)) return;
  result_.ranks[rank] = std::move(digest);
  chosen_[rank] = &witness;
}

void Chooser::describe(const Sighting& main, std::size_t unused_incidents) {
  Explanation& basis = result_.basis;
  basis.incident = main.id;
  std::vector<std::uint32_t> own;
  std::vector<std::uint32_t> borrowed;
  std::size_t lines = 0;
  for (const auto& [rank, witness] : chosen_) {
    basis.used.push_back({rank, witness->file, witness->head.incident});
    basis.world_size = std::max(
        {basis.world_size, rank + 1, std::min(witness->head.place.world_size, kMostRanks)});
    (witness->head.incident == main.id ? own : borrowed).push_back(rank);
    lines += witness->is_log ? 1 : 0;
  }
  for (const Witness* witness : main.witnesses) {
    const Witness* chosen = chosen_.at(witness->head.place.rank);
    if (chosen->head.pid != witness->head.pid) basis.namesakes.push_back(witness->file);
  }
  for (std::uint32_t rank = 0; rank < basis.world_size; ++rank) {
    if (!chosen_.contains(rank)) basis.missing_ranks.push_back(rank);
  }
  const char* form = lines == 0                ? "dumps"
                     : lines == chosen_.size() ? "log lines"
                                               : "dumps and log lines";
  basis.notes.push_back(fmt::format("the {} of incident {}, from {} of {}", form, main.id,
                                    ranks_text(own), basis.world_size));
  if (!borrowed.empty()) {
    basis.notes.push_back(
        fmt::format("for {}, what other incidents show of the same moment", ranks_text(borrowed)));
  }
  if (!basis.missing_ranks.empty()) {
    basis.notes.push_back("nothing from " + ranks_text(basis.missing_ranks));
  }
  if (!claimed_twice_.empty()) {
    basis.notes.push_back("of several processes that claim " + ranks_text(claimed_twice_) +
                          ", the one that makes collectives");
  }
  if (unused_incidents != 0) {
    basis.notes.push_back("not " + counted(unused_incidents, "other incident") +
                          "; to see one, name its files alone");
  }
}

Testimony Chooser::choose() {
  const std::vector<const Sighting*> episode = newest_episode();
  const Sighting& main = *episode.front();
  if (anchor_) anchor_ = spokesman_of(main);
  for (const Sighting* incident : episode) {
    for (const Witness* one : incident->witnesses) take(*one, incident == &main);
  }
  std::set<std::string> used;
  for (const auto& [rank, witness] : chosen_) used.insert(witness->head.incident);
  describe(main, incidents_.size() - std::min(used.size(), incidents_.size()));
  return std::move(result_);
}

}  // namespace

Testimony choose_witnesses(const std::vector<Witness>& witnesses) {
  return witnesses.empty() ? Testimony() : Chooser(witnesses).choose();
}

}  // namespace contprof
