#include "triggers/learning.h"

#include <algorithm>
#include <cmath>

#include "dump/foreign_ring.h"
#include "recorder/ring/memory_area.h"
#include "triggers/recent_past.h"

namespace contprof {
namespace {

constexpr std::size_t kMostNonfinite = 256;

std::string describe_nonfinite(const Activity& counter) {
  const double value = number_arg(counter.args, "value").value_or(NAN);
  const std::optional<double> step = number_arg(counter.args, "step");
  return fmt::format("the counter \"{}\" became {}{}", counter.name,
                     std::isnan(value) ? "NaN" : "infinite",
                     step ? fmt::format(" in step {:.0f}", *step) : "");
}

}  // namespace

Ticks last_peer_request(const RingView& view, TriggerKind::Value kind) {
  Ticks latest = -kNever;
  for (const Mailbox<PeerDumpRequest>& mailbox : view.control_block().dump_requests) {
    const std::optional<PeerDumpRequest> other = mailbox.peek();
    if (other && TriggerKind::named(other->kind.str()) == kind)
      latest = std::max(latest, to_ring_time(view.header(), other->until_ns));
  }
  return latest;
}

Learning::Learning(Ring& ring)
    : ring_(ring), routines_([&ring](std::uint32_t tid, Interval time) {
        return read_pause(ring.view(), tid, time);
      }) {}

void Learning::remove_rules(RuleId id) {
  slowdowns_.set_rule(id, nullptr);
  nonfinite_rules_.erase(id);
}

bool Learning::add_rule(RuleId id, const std::shared_ptr<const Rule>& rule) {
  if (rule->measure() == Measure::kPace) slowdowns_.set_rule(id, rule);
  if (rule->measure() == Measure::kCounterValue) nonfinite_rules_.insert(id);
  return rule->measure() == Measure::kPace || rule->measure() == Measure::kCounterValue;
}

void Learning::tell_writers() {
  ring_.notices().keep_timings(slowdowns_.has_rules());
  ring_.notices().want_nonfinite(!nonfinite_rules_.empty() &&
                                 nonfinite_names_.size() < kMostNonfinite);
}

bool Learning::has_steps() const {
  return MemoryArea(ring_.view()).fixed().steps.load(kRelaxed) != 0 ||
         ring_.view().control_block().is_helper.load() != 0;
}

Routines::Status Learning::status(Ticks time, const Incidents& incidents) const {
  return {time, has_steps(), incidents.learns_stall_limits(),
          ring_.view().control_block().ranks_slow_until.load() > time};
}

void Learning::note_open(Ticks time, Incidents& incidents, std::vector<Activity>& open) {
  routines_.note_open(status(time, incidents), incidents.exempt(), open);
}

// A NaN spreads to other counters, and to the ranks that share its gradients.
void Learning::note_nonfinite(Ticks time, const Activity& counter) {
  constexpr Ticks kSameIncident = 600 * kTicksPerSecond;
  if (!nonfinite_names_.insert(counter.name).second) return;
  const Ticks last =
      std::max(nonfinite_at_, last_peer_request(ring_.view(), TriggerKind::kNonfinite));
  if (time - last < kSameIncident) return;
  nonfinite_at_ = time;
  request_ = DumpRequest{TriggerKind::kNonfinite, describe_nonfinite(counter), counter.start};
}

void Learning::note_ended(Ticks time, Incidents& incidents, std::vector<Activity>& ended) {
  std::stable_sort(ended.begin(), ended.end(), [](auto& a, auto& b) { return a.start < b.start; });
  for (const Activity& range : ended) {
    if (range.category == Category::kCounter) note_nonfinite(time, range);
  }
  if (incidents.needs_baselines())
    routines_.note_ended(status(time, incidents), incidents.exempt(), ended);
}

std::optional<DumpRequest> Learning::take_request(Ticks time, const ExemptIntervals& exempt) {
  TimingQueue* timings = ring_.notices().timings();
  if (request_ || timings == nullptr) return std::exchange(request_, std::nullopt);
  std::vector<TimedRange> ranges = timings->take_all();
  std::erase_if(ranges, [&](const TimedRange& range) {
    return range.start <= routines_.compiled_until() ||
           exempt.counted_time({range.start, range.end}) < range.end - range.start;
  });
  const auto describe = [this, steps = has_steps()](const TimedRange& range) {
    Activity like;
    like.category = range.category;
    like.name = name_text(ring_.view(), traits(range.category).vocabulary, range.name_id);
    like.is_part = Routines::is_part(range.category, range.is_request, steps);
    return like;
  };
  std::optional<std::string> reason =
      slowdowns_.observe(ranges, describe, last_peer_request(ring_.view(), TriggerKind::kSlowdown));
  if (!reason) return std::nullopt;
  return DumpRequest{TriggerKind::kSlowdown, std::move(*reason), time};
}

}  // namespace contprof
