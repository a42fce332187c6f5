#include "fr_dump/select/time_range.h"

#include <algorithm>

#include "base/quantities.h"
#include "fr_dump/input/cut.h"
#include "fr_dump/model/extent_text.h"

namespace contprof {
namespace {

// 23:59 to 00:01 goes over midnight, but 03:13 to 03:12 is a slip.
constexpr std::int64_t kLongestOvernightNs = std::int64_t{18} * 3600 * 1'000'000'000;

// The latest in the data, or else the one that is nearest to it.
std::int64_t latest_in(const TypedTime& time, Period data) {
  const std::int64_t before = time.last_by(data.end_ns);
  if (before >= data.begin_ns) return before;
  const std::int64_t after = time.first_after(data.end_ns);
  return data.begin_ns - before <= after - data.end_ns ? before : after;
}

std::int64_t storable(std::int64_t ns) {
  ns = std::clamp(ns, kAllTime.begin_ns, kAllTime.end_ns);
  return ns - ns % frd::kTimeUnitNs;
}

}  // namespace

TypedRange::TypedRange(const Text& since, const Text& until, const Text& last) {
  if (since) since_.emplace("--since", *since);
  if (until) until_.emplace("--until", *until);
  if (!last) return;
  const std::optional<double> seconds = parse_seconds(*last);
  if (!seconds || *seconds <= 0) {
    throw BadTime("--last takes a duration such as 30s or 5m, not '" + *last + "'");
  }
  last_ns_ = bounded_ns(*seconds);
}

Period TypedRange::resolve(const std::function<DataTimes()>& look) const {
  std::optional<DataTimes> known;
  const auto data = [&]() -> const DataTimes& { return known ? *known : known.emplace(look()); };
  const auto place = [&](const TypedTime& time, std::int64_t by_ns) {
    if (time.kind() == TypedTime::Kind::kFixed) return time.ns();
    if (time.kind() == TypedTime::Kind::kOffset) return data().trigger_ns + time.ns();
    const bool has_bound = by_ns != kAllTime.end_ns;
    const std::int64_t ns = latest_in(time, {data().all.begin_ns, std::min(by_ns, data().end_ns)});
    return has_bound && ns > by_ns ? time.last_by(by_ns) : ns;
  };

  Period range = kAllTime;
  const bool until_follows = since_ && until_ && until_->kind() == TypedTime::Kind::kRecurring;
  if (until_ && !until_follows) range.end_ns = storable(place(*until_, kAllTime.end_ns));
  if (since_) range.begin_ns = storable(place(*since_, range.end_ns));
  if (until_follows) {
    const std::int64_t before = until_->last_by(range.begin_ns);
    const std::int64_t after = until_->first_after(range.begin_ns);
    const bool is_slip = after - range.begin_ns > kLongestOvernightNs &&
                         range.begin_ns - before < kLongestOvernightNs / 3 &&
                         since_->kind() == TypedTime::Kind::kRecurring;
    range.end_ns = storable(is_slip ? before : after);
  }
  if (last_ns_) {
    if (!until_) range.end_ns = storable(data().end_ns);
    range.begin_ns = storable(range.end_ns - *last_ns_);
  }
  if (since_ && until_ && range.begin_ns >= range.end_ns) {
    throw BadTime("--since, " + exact_time(range.begin_ns) + ", must be earlier than --until, " +
                  exact_time(range.end_ns));
  }
  if (since_) since_->refuse_if_ambiguous(range.begin_ns);
  if (until_) until_->refuse_if_ambiguous(range.end_ns);
  return range;
}

std::string as_arguments(const Period& range) {
  std::string text;
  if (range.begin_ns != kAllTime.begin_ns) text += " --since '" + exact_time(range.begin_ns) + "'";
  if (range.end_ns != kAllTime.end_ns) text += " --until '" + exact_time(range.end_ns) + "'";
  return text;
}

}  // namespace contprof
