// Follows the waits from rank to meeting to absent rank, until one waits for nobody.
#include <algorithm>
#include <deque>
#include <set>

#include "fr_dump/analysis/explain/ranks/blame.h"
#include "fr_dump/model/wording.h"

namespace contprof {
namespace {

using Life = RankDigest::Life;

constexpr double kLongWaitMs = 1000;
constexpr std::size_t kMostChainsTold = 5;

// How long a rank's record goes on past another's. A call that both finished stands in for a
// common clock.
std::optional<double> outlasts_ms(const Seat& seat, const Seat& other, std::int64_t other_ns) {
  if (seat.channel == nullptr) return std::nullopt;
  for (auto call = seat.channel->calls.rbegin(); call != seat.channel->calls.rend(); ++call) {
    const CollectiveRecord* same = other.call(call->sequence);
    if (same == nullptr || same->state != call->state ||
        call->state != CollectiveRecord::State::kDone)
      continue;
    return static_cast<double>((seat.digest->end_ns - call->end_ns) - (other_ns - same->end_ns)) /
           1e6;
  }
  return std::nullopt;
}

// As when a launcher or a scheduler ends a job that was hung already.
bool died_after_the_hang(const Seat& seat, const Meeting& meeting) {
  if (seat.digest->life != Life::kKilled || !meeting.is_long) return false;
  const std::optional<double> later_ms = outlasts_ms(seat, *meeting.longest, meeting.call->end_ns);
  if (meeting.call->state == CollectiveRecord::State::kFailed) return later_ms > kLongWaitMs / 4;
  const bool all_died =
      std::ranges::all_of(meeting.waiting, [](const Seat* one) { return one->digest->is_dead(); });
  return later_ms > (all_died ? -meeting.call->ms() / 2 : 0);
}

class HangFinder {
 public:
  HangFinder(const RankDigests& ranks, const std::vector<Party>& parties,
             const std::vector<std::uint32_t>& missing);
  std::vector<Finding> find();

 private:
  bool waits(std::uint32_t rank) const { return waits_in_.contains(rank); }
  void add(Finding finding, const Meeting* meeting);
  void blame_the_gone();
  void blame_the_absent(const Meeting& meeting);
  void blame_a_cycle(const Meeting& start);
  void blame_what_is_left(const Meeting& meeting);

  const RankDigests& ranks_;
  const std::vector<Party>& parties_;
  const std::vector<std::uint32_t>& missing_;
  std::deque<Meeting> meetings_;
  std::map<const Party*, const Meeting*> meeting_of_;
  std::multimap<std::uint32_t, const Meeting*> waits_in_;
  std::multimap<std::uint32_t, const Meeting*> absent_from_;
  std::set<const Meeting*> explained_;
  std::set<std::uint32_t> accounted_for_;  // blamed, or waiting in a meeting that is explained
  std::vector<Finding> findings_;
};

HangFinder::HangFinder(const RankDigests& ranks, const std::vector<Party>& parties,
                       const std::vector<std::uint32_t>& missing)
    : ranks_(ranks), parties_(parties), missing_(missing) {
  double long_ms = kLongWaitMs;
  bool has_timed_out = false;
  for (const auto& [rank, digest] : ranks) {
    has_timed_out |= digest.trigger == TriggerKind::kCollectiveTimeout;
    if (digest.limit_ms > 0) long_ms = std::min(long_ms, digest.limit_ms / 2);
  }
  for (const Party& party : parties) {
    if (auto meeting = meeting_of(party, long_ms, has_timed_out)) meetings_.push_back(*meeting);
  }
  if (std::ranges::none_of(meetings_, &Meeting::is_trouble)) meetings_.clear();
  for (const Meeting& meeting : meetings_) {
    meeting_of_[meeting.party] = &meeting;
    for (const Seat* seat : meeting.waiting) waits_in_.emplace(seat->rank, &meeting);
    for (const Seat* seat : meeting.absent) absent_from_.emplace(seat->rank, &meeting);
  }
}

// Also tells of the meetings that are held up by this one, and so need no finding of their own.
void HangFinder::add(Finding finding, const Meeting* meeting) {
  std::deque<std::uint32_t> held_up(finding.ranks.begin(), finding.ranks.end());
  const auto explain = [&](const Meeting* one) {
    if (one == nullptr || !explained_.insert(one).second) return false;
    for (const Seat* seat : one->waiting) held_up.push_back(seat->rank);
    return true;
  };
  explain(meeting);
  std::size_t chains = 0;
  for (; !held_up.empty(); held_up.pop_front()) {
    const std::uint32_t rank = held_up.front();
    if (!accounted_for_.insert(rank).second) continue;
    for (auto [at, end] = absent_from_.equal_range(rank); at != end; ++at) {
      const Meeting& next = *at->second;
      const bool repeats = next.party->is_from_plugin && meeting && !meeting->party->is_from_plugin;
      if (!explain(&next) || repeats || ++chains > kMostChainsTold) continue;
      finding.evidence.push_back(fmt::format("in turn, {}, held up by {}", next.wait_text(),
                                             ranks_text(ranks_of(next.absent))));
    }
  }
  if (chains > kMostChainsTold) {
    finding.evidence.push_back("it holds up " + counted(chains - kMostChainsTold, "more call"));
  }
  findings_.push_back(std::move(finding));
}

void HangFinder::blame_the_gone() {
  // A rank that died of waiting, or of a peer's death, is a victim.
  std::map<std::uint32_t, const Meeting*> gone;
  for (const auto& [rank, digest] : ranks_) {
    const bool has_died = digest.is_dead() && digest.life != Life::kExited && !waits(rank);
    if (has_died) gone[rank] = nullptr;
  }
  std::set<std::uint32_t> late;
  for (const Meeting& meeting : meetings_) {
    for (const Seat& seat : meeting.party->seats) {
      if (seat.digest == nullptr || seat.digest->life == Life::kAlive) continue;
      const bool is_absent = std::ranges::binary_search(meeting.absent, &seat);
      if (seat.digest->is_dead() && (waits(seat.rank) || (!is_absent && !seat.pending()))) continue;
      if (is_absent && died_after_the_hang(seat, meeting)) late.insert(seat.rank);
      if (gone[seat.rank] == nullptr) gone[seat.rank] = &meeting;
    }
  }
  std::vector<const RankDigest*> culprits;
  for (const auto& [rank, meeting] : gone) {
    if (!late.contains(rank)) culprits.push_back(&ranks_.at(rank));
  }
  // A launcher ends the other ranks once one has died, so only the first to go is blamed.
  std::ranges::stable_sort(culprits, {}, [&gone](const RankDigest* rank) {
    return std::tuple(rank->life != Life::kCrashed, gone[rank->place.rank] == nullptr,
                      rank->end_ns + rank->place.clock_offset_ns);
  });
  if (culprits.empty()) return;
  const Meeting* meeting = gone[culprits.front()->place.rank];
  if (meeting == nullptr && !late.empty()) return;
  Finding finding = blame_gone(*culprits.front(), meeting);
  std::vector<std::uint32_t> others;
  for (const RankDigest* rank : std::span(culprits).subspan(1)) others.push_back(rank->place.rank);
  if (!others.empty()) finding.evidence.push_back(ranks_who(others, "is", "are") + " gone too");
  accounted_for_.insert(others.begin(), others.end());
  add(std::move(finding), meeting);
}

void HangFinder::blame_the_absent(const Meeting& meeting) {
  std::map<std::optional<CodeLine>, std::vector<const Seat*>> by_line;
  for (const Seat* seat : meeting.absent) {
    if (waits(seat->rank) || accounted_for_.contains(seat->rank)) continue;
    const std::optional<StuckFrame>& stuck = seat->digest->stuck;
    by_line[stuck ? std::optional(stuck->at) : std::nullopt].push_back(seat);
  }
  for (const auto& [line, seats] : by_line) add(blame_absent(meeting, seats), &meeting);
}

void HangFinder::blame_a_cycle(const Meeting& start) {
  // Depth first. A meeting that has been left leads to no cycle.
  std::vector<const Meeting*> path{&start};
  std::set<const Meeting*> left;
  while (!path.empty()) {
    const Meeting* next = nullptr;
    for (const Seat* seat : path.back()->absent) {
      for (auto [at, end] = waits_in_.equal_range(seat->rank); at != end && !next; ++at) {
        if (!left.contains(at->second) && !explained_.contains(at->second)) next = at->second;
      }
    }
    if (next == nullptr) {
      left.insert(path.back());
      path.pop_back();
    } else if (const auto again = std::ranges::find(path, next); again != path.end()) {
      const std::vector<const Meeting*> cycle(again, path.end());
      explained_.insert(cycle.begin() + 1, cycle.end());
      add(blame_cycle(cycle), next);
      for (const Meeting* one : cycle) {
        for (const Seat* seat : one->waiting) accounted_for_.insert(seat->rank);
      }
      return;
    } else {
      path.push_back(next);
    }
  }
}

// No rank is known to be missing from this meeting.
void HangFinder::blame_what_is_left(const Meeting& meeting) {
  std::vector<const Seat*> latecomers;
  for (const Seat& seat : meeting.party->seats) {
    const CollectiveRecord* call = seat.call(meeting.sequence);
    if (call == nullptr || !meeting.party->is_numbered_alike) continue;
    const bool others_went_on = std::ranges::any_of(meeting.waiting, [](const Seat* other) {
      return !other->digest->is_dead() || other->pending()->state != CollectiveRecord::State::kOpen;
    });
    const bool died_in_it = seat.digest->life == Life::kKilled &&
                            call->state == CollectiveRecord::State::kOpen && others_went_on;
    if (died_in_it) return add(blame_gone(*seat.digest, &meeting), &meeting);
    const bool had_to_wait =
        call->is_unfinished() ||
        (call->state == CollectiveRecord::State::kDone && needs_everyone(call->what.kind));
    if (meeting.is_long && had_to_wait && call->ms() < meeting.call->ms() / 2 &&
        seat.digest->incident == meeting.longest->digest->incident) {
      latecomers.push_back(&seat);
    }
  }
  const auto& unknown = meeting.party->knows_members ? meeting.unknown : missing_;
  if (!unknown.empty()) return add(blame_unknown(meeting, unknown), &meeting);
  add(latecomers.empty() ? blame_nobody(meeting) : blame_latecomers(meeting, latecomers), &meeting);
}

std::vector<Finding> HangFinder::find() {
  // A mismatch comes first, as it can kill a rank that is not at fault.
  for (const Party& party : parties_) {
    const Meeting* meeting = meeting_of_[&party];
    std::optional<Finding> mismatch = find_mismatch(party, meeting != nullptr);
    if (!mismatch || explained_.contains(meeting)) continue;
    if (accounted_for_.contains(mismatch->ranks.front())) continue;
    if (meeting != nullptr) mismatch->evidence.push_back(meeting->wait_text());
    add(std::move(*mismatch), meeting);
  }
  if (findings_.empty()) blame_the_gone();
  for (const Meeting& meeting : meetings_) {
    if (meeting.is_long) blame_the_absent(meeting);
  }
  for (const Meeting& meeting : meetings_) {
    if (findings_.empty() && meeting.is_long) blame_a_cycle(meeting);
  }
  // These say less, so they are given only when nothing else is wrong. After a failure that came
  // at once, a rank with no dump is a likelier cause than one that had not arrived yet.
  const auto last_resort = [this](const auto& applies, const auto& blame) {
    for (const Meeting& meeting : meetings_) {
      if (findings_.empty() && applies(meeting)) (this->*blame)(meeting);
    }
  };
  last_resort([](const Meeting& one) { return one.absent.empty() && !one.unknown.empty(); },
              &HangFinder::blame_what_is_left);
  last_resort([](const Meeting& one) { return !one.unknown.empty(); },
              &HangFinder::blame_what_is_left);
  last_resort([](const Meeting& one) { return one.absent.empty(); },
              &HangFinder::blame_what_is_left);
  last_resort([](const Meeting&) { return true; }, &HangFinder::blame_the_absent);
  last_resort([](const Meeting&) { return true; }, &HangFinder::blame_a_cycle);
  std::ranges::stable_sort(findings_, std::greater(), &Finding::ms);
  return std::move(findings_);
}

}  // namespace

std::vector<Finding> find_hangs(const RankDigests& ranks, const std::vector<Party>& parties,
                                const std::vector<std::uint32_t>& missing) {
  return HangFinder(ranks, parties, missing).find();
}

}  // namespace contprof
