#include "fr_dump/model/coverage.h"

#include <cmath>

#include "fr_dump/model/conventions.h"
#include "recorder/loss.h"

namespace contprof {

Coverage Coverage::of(const RecordingInfo& info) {
  const CoverageInfo& said = info.coverage;
  const auto has_lost = [&said](Loss loss) {
    const auto found = said.lost.find(std::string(kLosses[index_of(loss)].name));
    return found != said.lost.end() && found->second != 0;
  };
  Coverage coverage{info.time(), {}};
  for (const Lane which : kLanes) {
    // A double has lost the last nanoseconds of a long time.
    constexpr double kRoundingS = 1e-6;
    Period time = info.time();
    const auto held = said.held_s.find(std::string(name_of(which)));
    if (held != said.held_s.end() && held->second >= 0 &&
        held->second + kRoundingS < time.seconds()) {
      time.begin_ns = time.end_ns - std::llround(held->second * 1e9);
    }
    coverage.lane(which).add(time);
  }
  const bool was_outrun = has_lost(Loss::kOverwrittenDuringDump);
  if (was_outrun || said.before_window != 0 || has_lost(Loss::kOverviewOverwritten)) {
    coverage.range = coverage.lane(Lane::kOverview).hull();
  }
  coverage.has_lost_detail = was_outrun || has_lost(Loss::kDetailOverwritten);
  return coverage;
}

void Coverage::normalize() {
  for (IntervalSet& times : lanes) {
    times.normalize();
    times = times.within(IntervalSet(range));
  }
}

void Coverage::write_to(CoverageInfo& info) const {
  for (const Lane which : kLanes) info.held_s[std::string(name_of(which))] = lane(which).ms() / 1e3;
}

IntervalSet Coverage::complete() const { return lane(Lane::kDetail).within(lane(Lane::kOverview)); }

// The edges of what is held are not exact, and another process's times can go past this one's end.
bool Coverage::has_detail_for(Period time) const {
  const std::int64_t end_ns = std::min(time.end_ns, range.end_ns) - kMsNs;
  const std::int64_t begin_ns = std::min(time.begin_ns + kMsNs, range.end_ns);
  return lane(Lane::kDetail).covers({begin_ns, std::max(begin_ns, end_ns)});
}

std::vector<Coverage::Part> Coverage::parts() const {
  // At each time, the lanes that begin or stop being complete, as bits of Held.
  std::map<std::int64_t, unsigned> changes{{range.begin_ns, 0}, {range.end_ns, 0}};
  for (const Lane which : kLanes) {
    for (const Period& period : lane(which).items) {
      changes[period.begin_ns] ^= 1U << index_of(which);
      changes[period.end_ns] ^= 1U << index_of(which);
    }
  }
  std::vector<Part> parts;
  unsigned held = 0;
  for (auto at = changes.begin(); std::next(at) != changes.end(); ++at) {
    held ^= at->second;
    parts.push_back({{at->first, std::next(at)->first}, static_cast<Held>(held)});
  }
  return parts;
}

void add_fields(Json& json, const Coverage& coverage) {
  json.key("parts").open('[');
  for (const auto& [time, held] : coverage.parts()) {
    json.open('{').field("begin_ns", time.begin_ns).field("end_ns", time.end_ns);
    json.field("held", kHeldNames[index_of(held)]).close('}');
  }
  json.close(']');
}

void describe_cut(const Coverage& coverage, std::int64_t begin_ns, RecordingInfo& info) {
  info.begin_ns = begin_ns;
  info.end_ns = coverage.range.end_ns;
  info.window_s = coverage.range.seconds();
  info.coverage.buffer_for_window = 0;
  coverage.write_to(info.coverage);
}

void BudgetGaps::add(const Event& event) {
  if (event.category != Category::kGap || text_arg(event.args, "reason") != kBudgetReason) return;
  (is_op_gap(event) ? of_ops : of_kernels).add_roughly(time_of(event));
}

void BudgetGaps::normalize() {
  of_ops.normalize();
  of_kernels.normalize();
}

}  // namespace contprof
