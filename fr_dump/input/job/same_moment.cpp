// Wall clocks can differ by hours, so a call that two ranks finished together is their clock.
#include <algorithm>
#include <utility>

#include "fr_dump/input/job/rank_set.h"

namespace contprof {
namespace {

double to_s(std::int64_t ns) { return static_cast<double>(ns) / 1e9; }

bool is_finished_by_all(const CollectiveRecord& call) {
  return call.state == CollectiveRecord::State::kDone && needs_everyone(call.what.kind);
}

bool is_comparable(const Channel& a, const Channel& b) {
  return a.members == b.members && a.counted_from == b.counted_from;
}

// Whether `rank` has finished a call that `other` had not yet entered.
bool has_overtaken(const RankDigest& rank, const RankDigest& other) {
  return std::ranges::any_of(rank.channels, [&other](const Channel& channel) {
    const Channel* same = other.channel(channel.group, Channel::Way::kAll, -1);
    if (same == nullptr || channel.way != Channel::Way::kAll || !is_comparable(*same, channel))
      return false;
    return std::ranges::any_of(channel.calls, [same](const CollectiveRecord& call) {
      return is_finished_by_all(call) && call.sequence > same->entered();
    });
  });
}

struct SharedMoment {
  std::int64_t a_ns = 0;
  std::int64_t b_ns = 0;
};

std::optional<SharedMoment> last_shared_moment(const RankDigest& a, const RankDigest& b) {
  std::optional<SharedMoment> last;
  for (const Channel& channel : a.channels) {
    const Channel* same = b.channel(channel.group, Channel::Way::kAll, -1);
    if (same == nullptr || !is_comparable(*same, channel)) continue;
    for (const CollectiveRecord& call : channel.calls) {
      const CollectiveRecord* other = same->find(call.sequence);
      if (other == nullptr || !is_finished_by_all(call) || !is_finished_by_all(*other)) continue;
      if (!last || call.end_ns > last->a_ns) last = {call.end_ns, other->end_ns};
    }
  }
  return last;
}

// What to add to a's times to get b's, and its error, if the recorders know.
std::optional<std::pair<double, double>> stated_shift_s(const RankDigest& a, const RankDigest& b) {
  if (a.place.clock_error_ns >= 0 && b.place.clock_error_ns >= 0) {
    return std::pair(to_s(a.place.clock_offset_ns) - to_s(b.place.clock_offset_ns),
                     to_s(a.place.clock_error_ns) + to_s(b.place.clock_error_ns));
  }
  if (a.host == b.host) return std::pair(0.0, 0.0);
  return std::nullopt;
}

// From when on a dump can show what this rank is waiting for.
double trouble_began_s(const RankDigest& rank) {
  std::int64_t began_ns = 0;
  for (const Channel& channel : rank.channels) {
    const CollectiveRecord* pending = channel.pending();
    began_ns = std::max(began_ns, (pending != nullptr ? *pending : channel.calls.back()).start_ns);
  }
  return began_ns != 0 ? to_s(began_ns)
                       : to_s(rank.end_ns) - (rank.stuck ? rank.stuck->ms / 1e3 : 0);
}

}  // namespace

bool are_of_one_moment(const RankDigest& a, const RankDigest& b) {
  constexpr double kSlackS = 2;
  constexpr double kDrift = 2e-4;
  constexpr double kLongestHangS = 3600;
  if (a.place.world_size != b.place.world_size) return false;
  if (has_overtaken(a, b) || has_overtaken(b, a)) return false;

  const auto stated = stated_shift_s(a, b);
  const std::optional<SharedMoment> shared = last_shared_moment(a, b);
  const bool has_shared = shared.has_value();
  // With no clock in common, only calls that both still wait in can tie them together.
  if (!has_shared && !stated) return !a.channels.empty() && !b.channels.empty();
  const double shift_s = shared ? to_s(shared->b_ns) - to_s(shared->a_ns) : stated->first;
  if (shared && stated) {
    // Another run, which got as far.
    const double allowed_s = kSlackS + stated->second + kDrift * to_s(a.end_ns - shared->a_ns);
    if (std::abs(shift_s - stated->first) > allowed_s) return false;
  }
  // A living rank's dump from before the other began to wait says nothing of the wait.
  const auto is_too_early = [has_shared](const RankDigest& one, double wait_began_s) {
    const double early_s = wait_began_s - to_s(one.end_ns);
    return early_s > (!one.is_dead() ? 0 : has_shared ? kLongestHangS : 30 * kSlackS);
  };
  return !is_too_early(b, trouble_began_s(a) + shift_s) &&
         !is_too_early(a, trouble_began_s(b) - shift_s);
}

}  // namespace contprof
