#include "dump/rank_status/digest.h"

#include <algorithm>

namespace contprof {
namespace {

RankDigest::Life life_after(const Trigger& trigger) {
  using Life = RankDigest::Life;
  if (trigger.recovered) return trigger.tid != 0 ? Life::kCrashed : Life::kKilled;
  if (trigger.kind == TriggerKind::kCrash) return Life::kCrashed;
  if (trigger.kind == TriggerKind::kExit) return Life::kExited;
  return trigger.stopped ? Life::kStopped : Life::kAlive;
}

}  // namespace

std::vector<RankRun> as_runs(std::vector<std::uint32_t> ranks) {
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  std::vector<RankRun> runs;
  for (const std::uint32_t rank : ranks) {
    if (rank >= kMostRanks) break;
    RankRun* last = runs.empty() ? nullptr : &runs.back();
    if (last != nullptr && last->count == 1) last->step = rank - last->first;
    if (last != nullptr && rank == last->first + last->count * last->step) {
      ++last->count;
    } else {
      runs.push_back({rank});
    }
  }
  return runs;
}

std::vector<std::uint32_t> ranks_in(std::span<const RankRun> runs) {
  std::vector<std::uint32_t> ranks;
  for (const RankRun& run : runs) {
    for (std::uint64_t i = 0; i < run.count; ++i) {
      const std::uint64_t rank = run.first + i * run.step;
      if (rank >= kMostRanks || (!ranks.empty() && rank <= ranks.back())) break;
      ranks.push_back(static_cast<std::uint32_t>(rank));
    }
  }
  return ranks;
}

const CollectiveRecord* Channel::find(std::uint64_t sequence) const {
  const auto found = std::find_if(calls.begin(), calls.end(),
                                  [sequence](auto& call) { return call.sequence == sequence; });
  return found != calls.end() ? &*found : nullptr;
}

const CollectiveRecord* Channel::pending() const {
  using State = CollectiveRecord::State;
  const CollectiveRecord* first = nullptr;
  std::int64_t last_success_ns = 0;
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
    if (!call->is_unfinished()) {
      last_success_ns = std::max(last_success_ns, call->start_ns);
    } else if (call->state == State::kOpen || last_success_ns < call->end_ns) {
      first = &*call;
    }
  }
  return first;
}

const Channel* RankDigest::channel(std::string_view group, Channel::Way way,
                                   std::int64_t peer) const {
  const auto found = std::find_if(channels.begin(), channels.end(), [&](const Channel& one) {
    return one.way == way && one.peer == peer && one.group == group;
  });
  return found != channels.end() ? &*found : nullptr;
}

RankDigest digest_of_header(const RecordingInfo& info) {
  const Trigger& trigger = info.trigger;
  RankDigest digest;
  digest.incident = trigger.incident;
  digest.place = info.rank.value_or(RankInfo{});
  digest.host = info.host;
  digest.pid = info.pid;
  digest.trigger = trigger.kind;
  digest.reason = trigger.own_reason.empty() ? trigger.reason : trigger.own_reason;
  digest.has_raised = trigger.exception;
  if (trigger.kind == TriggerKind::kCollectiveTimeout && trigger.subject) {
    digest.limit_ms = trigger.subject->limit_ms;
  }
  // No arithmetic on the times of a damaged file may overflow.
  constexpr std::int64_t kLargest = std::int64_t{1} << 61;
  digest.end_ns = std::clamp<std::int64_t>(info.end_ns, 0, 2 * kLargest);
  digest.place.clock_offset_ns = std::clamp(digest.place.clock_offset_ns, -kLargest, kLargest);
  digest.life = life_after(trigger);
  if (digest.is_of_trace()) {
    digest.incident = "imported";  // those given belong together
    // One that ends before the others' last calls was not blind to them.
    digest.life = RankDigest::Life::kExited;
  }
  return digest;
}

bool needs_everyone(std::string_view kind) {
  return kind.starts_with("all_reduce") || kind.starts_with("all_gather") ||
         kind.starts_with("reduce_scatter") || kind == "barrier";
}

}  // namespace contprof
