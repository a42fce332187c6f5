#include "fr_dump/analysis/explain/slow_span/loop_turns.h"

#include <algorithm>

namespace contprof::causes {
namespace {

constexpr std::int64_t kLongTurnNs = 35 * kMsNs;

// The user's outermost frame may be the one that runs the loop, so it tells nothing.
bool may_be_one_callback(const Stack* a, const Stack* b) {
  if (a == nullptr || b == nullptr || is_same_function(a->line(), b->line())) return true;
  if (a->imports && b->imports) return true;
  if (!a->is_users || !b->is_users) return false;
  const std::size_t depth = std::min({a->own.size(), b->own.size(), std::size_t{2}}) - 1;
  return is_same_function(a->own[depth], b->own[depth]) &&
         (depth != 0 || a->own.front().function != "<module>");
}

}  // namespace

Track<Turn> long_turns(const Thread& loop, Period time, std::int64_t look_ns) {
  // A busy loop is met in some callback by any one sample, and often by two.
  const std::int64_t least_ns = std::max(kLongTurnNs, look_ns * 5 / 2);
  Track<Turn> turns;
  const Sample* last = nullptr;
  loop.samples.each(widened(time, least_ns), [&](Period part, const Sample& sample) {
    const bool waits_for_gil = sample.has(kWaitsForGil);
    if (!waits_for_gil && sample.stack != nullptr && sample.stack->awaits == Awaits::kEvents) {
      last = nullptr;
      return;
    }
    if (last != nullptr && part.begin_ns - last->time.end_ns < kStopNs &&
        may_be_one_callback(last->stack, sample.stack)) {
      turns.items.back().time.end_ns = part.end_ns;
      turns.items.back().waits_for_gil |=
          waits_for_gil && ms_of(part) > ms_of(turns.items.back().time) / 4;
    } else {
      turns.items.push_back({part, waits_for_gil});
    }
    last = &sample;
  });
  std::erase_if(turns.items, [least_ns](const Turn& turn) {
    return turn.time.end_ns - turn.time.begin_ns < least_ns;
  });
  return turns;
}

}  // namespace contprof::causes
