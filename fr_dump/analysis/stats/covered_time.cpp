#include "fr_dump/analysis/stats/covered_time.h"

#include <algorithm>
#include <cmath>

namespace contprof::views {
namespace {

bool has_lost(const CoverageInfo& coverage, const std::string& loss) {
  const auto found = coverage.lost.find(loss);
  return found != coverage.lost.end() && found->second != 0;
}

Period held_by(const RecordingInfo& info, const std::string& lane, Period window) {
  const auto held = info.coverage.held_s.find(lane);
  if (held != info.coverage.held_s.end() && held->second >= 0 && held->second < window.seconds()) {
    window.begin_ns = window.end_ns - std::llround(held->second * 1e9);
  }
  return window;
}

CoveredTime covered_by_extent(const Extent& extent) {
  CoveredTime covered{extent.range, {}};
  for (const Extent::Part& part : extent.parts()) {
    if (part.held == Extent::Held::kBoth) covered.whole.push_back(part.time);
  }
  covered.has_detail = !covered.whole.empty();
  if (!covered.has_detail) covered.whole = {extent.range};
  return covered;
}

auto first_ending_from(const std::vector<Period>& periods, std::int64_t ns) {
  return std::partition_point(periods.begin(), periods.end(),
                              [ns](const Period& period) { return period.end_ns < ns; });
}

}  // namespace

CoveredTime CoveredTime::of(const StoredSource& source) {
  if (const std::optional<Extent> extent = source.extent()) return covered_by_extent(*extent);
  const RecordingInfo& info = source.info();
  const CoverageInfo& coverage = info.coverage;
  const bool was_outrun = has_lost(coverage, "overwritten_during_dump");
  Period window{info.begin_ns, info.end_ns};
  // Open ranges and the last collectives can be much older than the rest.
  if (was_outrun || coverage.before_window != 0 || has_lost(coverage, "overview_overwritten")) {
    window = held_by(info, "overview", window);
  }
  if (!was_outrun && !has_lost(coverage, "detail_overwritten")) return {window, {window}};
  const Period detail = held_by(info, "detail", window);
  const bool has_detail = detail.begin_ns < detail.end_ns;
  return {window, {has_detail ? detail : window}, has_detail};
}

void CoveredTime::leave_out(const Gaps& gaps) {
  whole = gaps.taken_out_of(whole);
  share_within_budget = gaps.recorded_share(window);
}

void CoveredTime::give_up_before(std::int64_t ns) {
  whole.erase(whole.begin(), first_ending_from(whole, ns));
  if (!whole.empty()) whole.front().begin_ns = std::max(whole.front().begin_ns, ns);
}

std::int64_t CoveredTime::ns_within(std::int64_t begin_ns, std::int64_t end_ns) const {
  std::int64_t ns = 0;
  for (auto at = first_ending_from(whole, begin_ns); at != whole.end() && at->begin_ns < end_ns;
       ++at) {
    ns += std::min(end_ns, at->end_ns) - std::max(begin_ns, at->begin_ns);
  }
  return ns;
}

bool CoveredTime::touches(std::int64_t begin_ns, std::int64_t end_ns) const {
  const auto at = first_ending_from(whole, begin_ns);
  return at != whole.end() && at->begin_ns <= end_ns;
}

std::vector<Period> CoveredTime::holes() const {
  std::vector<Period> holes{{0, INT64_MAX}};
  if (!has_detail) return holes;
  for (const Period& period : whole) {
    holes.back().end_ns = period.begin_ns;
    holes.push_back({period.end_ns, INT64_MAX});
  }
  return holes;
}

}  // namespace contprof::views
