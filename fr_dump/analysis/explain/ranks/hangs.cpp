// Follows the waits from rank to collective to absent rank, until one waits for nobody.
#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <set>
#include <tuple>

#include "fr_dump/analysis/explain/common/wait_graph.h"
#include "fr_dump/analysis/explain/ranks/hang_findings.h"
#include "fr_dump/model/wording.h"

namespace contprof::explain {
namespace {

using Life = RankDigest::Life;

constexpr double kLongWaitMs = 1000;
constexpr std::size_t kMostChainsTold = 5;

// How long a rank's record goes on past another's. A call that both finished stands in for a
// common clock.
std::optional<double> outlasts_ms(const Member& member, const Member& other,
                                  std::int64_t other_ns) {
  if (member.channel == nullptr) return std::nullopt;
  for (auto call = member.channel->calls.rbegin(); call != member.channel->calls.rend(); ++call) {
    const CollectiveRecord* same = other.call(call->sequence);
    if (same == nullptr || same->state != call->state ||
        call->state != CollectiveRecord::State::kDone)
      continue;
    return static_cast<double>((member.digest->end_ns - call->end_ns) - (other_ns - same->end_ns)) /
           1e6;
  }
  return std::nullopt;
}

// As when a launcher or a scheduler ends a job that was hung already.
bool died_after_the_hang(const Member& member, const PendingCollective& waited) {
  if (member.digest->life != Life::kKilled || !waited.is_long) return false;
  const std::optional<double> later_ms = outlasts_ms(member, *waited.longest, waited.call->end_ns);
  if (waited.call->state == CollectiveRecord::State::kFailed) return later_ms > kLongWaitMs / 4;
  const bool all_died =
      std::ranges::all_of(waited.waiting, [](const Member* one) { return one->digest->is_dead(); });
  return later_ms > (all_died ? -waited.call->ms() / 2 : 0);
}

// Where hosts run ahead, a rank has many calls open, and all but its first only queue behind that.
bool is_first_for_all(const PendingCollective& waited) {
  return std::ranges::all_of(waited.waiting, [](const Member* member) {
    return member->channel == &member->digest->channels.front();
  });
}

class HangFinder {
 public:
  HangFinder(const RankDigests& ranks, const std::vector<Communicator>& comms,
             const std::vector<std::uint32_t>& missing);
  std::vector<Finding> find();

 private:
  static WaitNode node_of(std::uint32_t rank) { return {WaitNode::Kind::kRank, rank}; }
  WaitNode node_of(const PendingCollective& one) const {
    return {WaitNode::Kind::kCollective, static_cast<std::uint64_t>(&one - pending_.data())};
  }
  bool waits(std::uint32_t rank) const { return !graph_.awaited_by(node_of(rank)).empty(); }
  void add(Finding finding, const PendingCollective* waited);
  void explain_stopped_gpus();
  void explain_gone();
  void explain_absent_from(const std::vector<const PendingCollective*>& collectives);
  void explain_absent(const PendingCollective& waited) { explain_absent_from({&waited}); }
  void explain_cycle(const PendingCollective& start);
  void explain_the_rest(const PendingCollective& waited);

  const RankDigests& ranks_;
  const std::vector<Communicator>& comms_;
  const std::vector<std::uint32_t>& missing_;
  std::vector<PendingCollective> pending_;
  std::map<const Communicator*, const PendingCollective*> pending_of_;
  WaitGraph graph_;
  std::set<const PendingCollective*> explained_;
  std::set<std::uint32_t> accounted_for_;  // blamed, or waiting in a collective that is explained
  std::vector<Finding> findings_;
};

HangFinder::HangFinder(const RankDigests& ranks, const std::vector<Communicator>& comms,
                       const std::vector<std::uint32_t>& missing)
    : ranks_(ranks), comms_(comms), missing_(missing) {
  double long_ms = kLongWaitMs;
  bool has_timed_out = false;
  for (const auto& [rank, digest] : ranks) {
    has_timed_out |= digest.trigger == TriggerKind::kCollectiveTimeout;
    if (digest.limit_ms > 0) long_ms = std::min(long_ms, digest.limit_ms / 2);
  }
  for (const Communicator& comm : comms) {
    if (auto waited = pending_in(comm, long_ms, has_timed_out)) pending_.push_back(*waited);
  }
  if (std::ranges::none_of(pending_, &PendingCollective::is_trouble)) pending_.clear();
  std::ranges::stable_sort(pending_, {}, [](const PendingCollective& waited) {
    return std::tuple(waited.comm->is_from_plugin, waited.comm->kind, !is_first_for_all(waited));
  });
  for (const PendingCollective& waited : pending_) {
    pending_of_[waited.comm] = &waited;
    for (const Member* member : waited.waiting) graph_.add(node_of(member->rank), node_of(waited));
    for (const Member* member : waited.absent) graph_.add(node_of(waited), node_of(member->rank));
  }
}

// Also tells of the collectives that are held up by this one, and so need no finding of their own.
void HangFinder::add(Finding finding, const PendingCollective* waited) {
  std::deque<std::uint32_t> held_up(finding.ranks.begin(), finding.ranks.end());
  const auto mark_explained = [&](const PendingCollective* one) {
    if (one == nullptr || !explained_.insert(one).second) return false;
    for (const Member* member : one->waiting) held_up.push_back(member->rank);
    return true;
  };
  mark_explained(waited);
  std::size_t chains = 0;
  for (; !held_up.empty(); held_up.pop_front()) {
    const std::uint32_t rank = held_up.front();
    if (!accounted_for_.insert(rank).second) continue;
    for (const WaitNode& waiter : graph_.waiting_for(node_of(rank))) {
      const PendingCollective& next = pending_[waiter.id];
      const bool repeats = next.comm->is_from_plugin && waited && !waited->comm->is_from_plugin;
      if (!mark_explained(&next) || repeats || ++chains > kMostChainsTold) continue;
      finding.evidence.push_back(fmt::format("in turn, {}, held up by {}", next.wait_text(),
                                             ranks_text(ranks_of(next.absent))));
    }
  }
  if (chains > kMostChainsTold) {
    finding.evidence.push_back("it holds up " + counted(chains - kMostChainsTold, "more call"));
  }
  findings_.push_back(std::move(finding));
}

// No rank can finish an all-reduce or the like before all have run it. If one rank had only lost a
// last message, the others could not finish a second call. So a rank that has two open, which
// another has finished, has a GPU that no longer reports.
void HangFinder::explain_stopped_gpus() {
  std::map<std::uint32_t, std::vector<Overtaken>> by_rank;  // one for each call
  for (const PendingCollective& waited : pending_) {
    if (waited.comm->kind != Communicator::Kind::kGroup || !waited.comm->is_numbered_alike)
      continue;
    const auto finished = [](const Member& member) {
      return member.channel != nullptr ? member.channel->finished : 0;
    };
    const Member& ahead = *std::ranges::max_element(waited.comm->members, {}, finished);
    for (const Member* member : waited.waiting) {
      // If the other has finished calls that this one never made, this dump is only older. A root
      // can finish a broadcast alone, so one more proves nothing.
      const bool is_older = finished(ahead) > member->entered() + 1;
      if (!member->channel->is_on_gpu || member == &ahead || is_older) continue;
      for (const CollectiveRecord& call : member->channel->calls) {
        if (call.is_unfinished() && call.sequence <= finished(ahead) &&
            needs_everyone(call.what.kind))
          by_rank[member->rank].push_back({&waited, member, &ahead});
      }
    }
  }
  std::vector<Overtaken> stopped;
  for (const auto& [rank, calls] : by_rank) {
    if (calls.size() < 2) continue;
    stopped.push_back(*std::ranges::min_element(
        calls, {}, [](const Overtaken& one) { return one.member->pending()->start_ns; }));
  }
  if (stopped.empty()) return;
  Finding finding = stopped_gpus_finding(stopped);
  std::vector<std::uint32_t> others;
  for (const auto& [rank, digest] : ranks_) {
    if (waits(rank) && !std::ranges::binary_search(finding.ranks, rank)) others.push_back(rank);
  }
  if (!others.empty()) {
    finding.evidence.push_back(ranks_who(others, "has", "have") + " calls open too");
  }
  add(std::move(finding), stopped.front().waited);
}

void HangFinder::explain_gone() {
  // A rank that died of waiting, or of a peer's death, is a victim.
  std::map<std::uint32_t, const PendingCollective*> gone;
  for (const auto& [rank, digest] : ranks_) {
    const bool has_died = digest.is_dead() && digest.life != Life::kExited && !waits(rank);
    if (has_died) gone[rank] = nullptr;
  }
  std::set<std::uint32_t> late;
  for (const PendingCollective& waited : pending_) {
    for (const Member& member : waited.comm->members) {
      if (member.digest == nullptr || member.digest->life == Life::kAlive) continue;
      const bool is_absent = std::ranges::binary_search(waited.absent, &member);
      if (member.digest->is_dead() && (waits(member.rank) || (!is_absent && !member.pending())))
        continue;
      if (is_absent && died_after_the_hang(member, waited)) late.insert(member.rank);
      if (gone[member.rank] == nullptr) gone[member.rank] = &waited;
    }
  }
  std::vector<const RankDigest*> culprits;
  for (const auto& [rank, waited] : gone) {
    if (!late.contains(rank)) culprits.push_back(&ranks_.at(rank));
  }
  // A launcher ends the other ranks once one has died, so only the first to go is blamed.
  std::ranges::stable_sort(culprits, {}, [&gone](const RankDigest* rank) {
    return std::tuple(rank->life != Life::kCrashed, gone[rank->place.rank] == nullptr,
                      rank->end_ns + rank->place.clock_offset_ns);
  });
  if (culprits.empty()) return;
  const PendingCollective* waited = gone[culprits.front()->place.rank];
  if (waited == nullptr && !late.empty()) return;
  Finding finding = gone_finding(*culprits.front(), waited);
  for (const bool is_dead : {true, false}) {
    std::vector<std::uint32_t> others;
    for (const RankDigest* rank : std::span(culprits).subspan(1)) {
      if (rank->is_dead() == is_dead) others.push_back(rank->place.rank);
    }
    if (others.empty()) continue;
    finding.evidence.push_back(ranks_who(others, "is", "are") +
                               (is_dead ? " gone too" : " stopped"));
    accounted_for_.insert(others.begin(), others.end());
  }
  add(std::move(finding), waited);
}

// Ranks that are at one line have one trouble, whichever calls they are missing from.
void HangFinder::explain_absent_from(const std::vector<const PendingCollective*>& collectives) {
  std::map<std::pair<std::optional<CodeLine>, bool>, std::size_t> places;
  std::vector<std::vector<Absence>> troubles;
  std::set<std::uint32_t> placed;
  for (const PendingCollective* waited : collectives) {
    for (const Member* member : waited->absent) {
      if (waits(member->rank) || accounted_for_.contains(member->rank)) continue;
      if (!placed.insert(member->rank).second) continue;
      const std::optional<StuckFrame>& stuck = member->digest->stuck;
      const auto [place, is_new] = places.try_emplace(
          {stuck ? std::optional(stuck->at) : std::nullopt,
           sign_of_skipping(*member, waited->call->what, *waited->comm).has_value()},
          troubles.size());
      std::vector<Absence>& absences = is_new ? troubles.emplace_back() : troubles[place->second];
      if (is_new || absences.back().waited != waited) absences.push_back({waited, {}});
      absences.back().members.push_back(member);
    }
  }
  for (const std::vector<Absence>& absences : troubles) {
    for (const Absence& absence : std::span(absences).subspan(1)) explained_.insert(absence.waited);
    add(absent_finding(absences), absences.front().waited);
  }
}

void HangFinder::explain_cycle(const PendingCollective& start) {
  const WaitChain chain = graph_.follow(node_of(start));
  if (!chain.cycle_start) return;
  std::vector<const PendingCollective*> cycle;
  for (std::size_t i = *chain.cycle_start; i + 1 < chain.nodes.size(); ++i) {
    if (chain.nodes[i].kind == WaitNode::Kind::kCollective)
      cycle.push_back(&pending_[chain.nodes[i].id]);
  }
  explained_.insert(cycle.begin() + 1, cycle.end());
  add(cycle_finding(cycle), cycle.front());
  for (const PendingCollective* one : cycle) {
    for (const Member* member : one->waiting) accounted_for_.insert(member->rank);
  }
}

// No rank is known to be missing from this collective.
void HangFinder::explain_the_rest(const PendingCollective& waited) {
  std::vector<const Member*> latecomers;
  for (const Member& member : waited.comm->members) {
    const CollectiveRecord* call = member.call(waited.sequence);
    if (call == nullptr || !waited.comm->is_numbered_alike) continue;
    const bool others_went_on = std::ranges::any_of(waited.waiting, [](const Member* other) {
      return !other->digest->is_dead() || other->pending()->state != CollectiveRecord::State::kOpen;
    });
    const bool died_in_it = member.digest->life == Life::kKilled &&
                            call->state == CollectiveRecord::State::kOpen && others_went_on;
    if (died_in_it) return add(gone_finding(*member.digest, &waited), &waited);
    const bool had_to_wait =
        call->is_unfinished() ||
        (call->state == CollectiveRecord::State::kDone && needs_everyone(call->what.kind));
    if (waited.is_long && had_to_wait && call->ms() < waited.call->ms() / 2 &&
        member.digest->incident == waited.longest->digest->incident) {
      latecomers.push_back(&member);
    }
  }
  const auto& unknown = waited.comm->knows_members ? waited.unknown : missing_;
  const bool has_dumps =
      std::ranges::any_of(unknown, [this](std::uint32_t rank) { return ranks_.contains(rank); });
  if (!unknown.empty()) return add(unknown_finding(waited, unknown, has_dumps), &waited);
  add(latecomers.empty() ? all_entered_finding(waited) : latecomers_finding(waited, latecomers),
      &waited);
}

std::vector<Finding> HangFinder::find() {
  // A mismatch comes first, as it can kill a rank that is not at fault.
  for (const Communicator& comm : comms_) {
    const PendingCollective* waited = pending_of_[&comm];
    std::optional<Finding> mismatch = find_mismatch(comm, waited != nullptr);
    if (!mismatch || explained_.contains(waited)) continue;
    if (accounted_for_.contains(mismatch->ranks.front())) continue;
    if (waited != nullptr) mismatch->evidence.push_back(waited->wait_text());
    add(std::move(*mismatch), waited);
  }
  if (findings_.empty()) explain_stopped_gpus();
  if (findings_.empty()) explain_gone();
  std::vector<const PendingCollective*> long_waits;
  for (const PendingCollective& waited : pending_) {
    if (waited.is_long) long_waits.push_back(&waited);
  }
  explain_absent_from(long_waits);
  for (const PendingCollective& waited : pending_) {
    if (findings_.empty() && waited.is_long) explain_cycle(waited);
  }
  // These say less, so they are given only when nothing else is wrong. After a failure that came
  // at once, a rank with no dump is a likelier cause than one that had not arrived yet.
  const auto last_resort = [this](const auto& applies, const auto& blame) {
    for (const PendingCollective& waited : pending_) {
      if (findings_.empty() && applies(waited)) (this->*blame)(waited);
    }
  };
  last_resort(
      [](const PendingCollective& one) { return one.absent.empty() && !one.unknown.empty(); },
      &HangFinder::explain_the_rest);
  last_resort([](const PendingCollective& one) { return !one.unknown.empty(); },
              &HangFinder::explain_the_rest);
  last_resort([](const PendingCollective& one) { return one.absent.empty(); },
              &HangFinder::explain_the_rest);
  last_resort([](const PendingCollective&) { return true; }, &HangFinder::explain_absent);
  last_resort([](const PendingCollective&) { return true; }, &HangFinder::explain_cycle);
  std::ranges::stable_sort(findings_, std::greater(), &Finding::ms);
  return std::move(findings_);
}

}  // namespace

std::vector<Finding> find_hangs(const RankDigests& ranks, const std::vector<Communicator>& comms,
                                const std::vector<std::uint32_t>& missing) {
  return HangFinder(ranks, comms, missing).find();
}

}  // namespace contprof::explain
