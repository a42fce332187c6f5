#include "fr_dump/select/time_range.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>

#include "base/clock.h"
#include "base/quantities.h"
#include "fr_dump/input/cut.h"
#include "fr_dump/model/wording.h"
#include "fr_dump/select/selection.h"

namespace contprof::select {
namespace {

namespace chrono = std::chrono;
using Day = chrono::sys_days;

constexpr std::int64_t kSecondsPerDay = 86400;

std::int64_t local_offset_s(std::time_t time) {
  std::tm parts{};
  localtime_r(&time, &parts);
  return parts.tm_gmtoff;
}

// The day that the writer's clock showed at that moment.
Day day_at(const WrittenDate& written, std::int64_t ns) {
  const std::int64_t seconds = ns / kSecondNs;
  const chrono::seconds shown(seconds + written.zone_s.value_or(local_offset_s(seconds)));
  return chrono::floor<chrono::days>(chrono::sys_seconds(shown));
}

// The moments, in seconds, at which the writer's clock showed that time. When summer time ends
// there can be two, and when it begins none.
std::vector<std::int64_t> moments_on(const WrittenDate& written, Day day) {
  const std::int64_t shown =
      day.time_since_epoch().count() * kSecondsPerDay + written.second_of_day;
  if (written.zone_s) return {shown - *written.zone_s};
  std::vector<std::int64_t> moments;
  for (const std::int64_t nearby : {shown - kSecondsPerDay, shown + kSecondsPerDay}) {
    const std::int64_t moment = shown - local_offset_s(nearby);
    if (moment + local_offset_s(moment) == shown && std::ranges::count(moments, moment) == 0) {
      moments.push_back(moment);
    }
  }
  return moments;
}

std::int64_t ns_on(const WrittenDate& written, Day day) {
  const std::vector<std::int64_t> moments = moments_on(written, day);
  const std::int64_t shown =
      day.time_since_epoch().count() * kSecondsPerDay + written.second_of_day;
  const std::int64_t seconds =
      moments.empty() ? shown - local_offset_s(shown - kSecondsPerDay) : moments.front();
  return seconds * kSecondNs + written.fraction_ns;
}

bool is_all_digits(std::string_view text) {
  return text.find_first_not_of("0123456789") == std::string_view::npos;
}

// 23:59 to 00:01 goes over midnight, but 03:13 to 03:12 is a slip.
constexpr std::int64_t kLongestOvernightNs = std::int64_t{18} * 3600 * 1'000'000'000;

// The latest in the data, or else the one that is nearest to it.
std::int64_t latest_in(const TimeFlag& time, Period data) {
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

std::int64_t bounded_ns(double seconds) { return std::llround(std::min(seconds, 3e9) * 1e9); }

TimeFlag::TimeFlag(const std::string& option, const std::string& text)
    : as_typed_(option + " '" + text.substr(0, 100) + "'") {
  constexpr std::size_t kLongest = 200;
  tzset();
  try {
    if (text.size() > kLongest) throw BadSelection("is too long to be a time");
    read(normalized(text));
  } catch (const BadSelection& error) {
    throw BadSelection(as_typed_ + " " + error.what());
  }
}

void TimeFlag::read(const std::string& text) {
  if (read_relative(text) || read_epoch(text)) return;
  const WrittenDate& written = written_.emplace(read_written_date(text));
  if (written.days_ago) {
    ns_ = ns_on(written, day_at(written, wall_now_ns()) - chrono::days(*written.days_ago));
  } else if (written.year != 0) {
    ns_ = ns_on(written, chrono::year(written.year) / written.month / written.day);
  } else {
    kind_ = Kind::kRecurring;
  }
}

bool TimeFlag::read_relative(const std::string& text) {
  constexpr std::string_view kMinusSign = "\u2212";  // as pasted from a document
  std::string_view rest = text;
  const bool is_from_now = rest.starts_with("now") || rest.ends_with("ago");
  if (rest.starts_with("now"))
    rest.remove_prefix(std::min(rest.find_first_not_of(' ', 3), rest.size()));
  int sign = -1;
  if (rest.ends_with("ago")) {
    rest.remove_suffix(3);
  } else if (rest.starts_with('-') || rest.starts_with('+')) {
    sign = rest.front() == '-' ? -1 : 1;
    rest.remove_prefix(1);
  } else if (rest.starts_with(kMinusSign)) {
    rest.remove_prefix(kMinusSign.size());
  } else if (text == "now") {
    rest = "0";
  } else if (parse_seconds(text) != 0.0) {
    if (!parse_number(text) && text.find(':') == std::string::npos && parse_seconds(text)) {
      throw BadSelection("could be before or after the trigger; write -" + text + " or +" + text);
    }
    return false;
  }
  const std::optional<double> seconds = parse_seconds(rest);
  if (!seconds) return false;
  kind_ = is_from_now ? Kind::kFixed : Kind::kOffset;
  ns_ = (is_from_now ? wall_now_ns() : 0) + sign * bounded_ns(*seconds);
  return true;
}

bool TimeFlag::read_epoch(std::string_view text) {
  const bool is_marked = text.starts_with('@');
  if (is_marked) text.remove_prefix(1);
  const std::string_view whole = text.substr(0, text.find('.'));
  const std::string_view fraction = text.substr(std::min(whole.size() + 1, text.size()));
  if (!is_all_digits(whole) || !is_all_digits(fraction)) return false;
  // From 2001 on, seconds have 10 digits and each finer unit 3 more. So 8, 12 and 14 are dates.
  if (whole.size() < 10 || whole.size() > 19 || whole.size() % 3 != 1) return false;
  const std::string digits = (std::string(whole).append(fraction) + "000000000").substr(0, 19);
  if (digits > "4600000000000000000") throw BadSelection("is an epoch number after the year 2115");
  ns_ = std::stoll(digits);
  return true;
}

std::int64_t TimeFlag::occurrence(std::int64_t ns, int direction) const {
  const WrittenDate written = written_.value_or(WrittenDate{});
  for (Day day = day_at(written, ns);; day += chrono::days(direction)) {
    const chrono::year_month_day date(day);
    if (written.month != 0 && date != date.year() / written.month / written.day) continue;
    const std::int64_t moment = ns_on(written, day);
    if (direction < 0 ? moment <= ns : moment > ns) return moment;
  }
}

void TimeFlag::refuse_if_ambiguous(std::int64_t ns) const {
  if (!written_ || !written_->has_time) return;
  const std::size_t moments = moments_on(*written_, day_at(*written_, ns)).size();
  if (moments == 1) return;
  throw BadSelection(
      as_typed_ + (moments == 0 ? " is skipped" : " comes twice") +
      " as the local clock changes for summer time; add a zone, such as +02:00 or UTC");
}

TimeRange::TimeRange(const Text& since, const Text& until, const Text& last) {
  if (since) since_.emplace("--since", *since);
  if (until) until_.emplace("--until", *until);
  if (!last) return;
  const std::optional<double> seconds = parse_seconds(*last);
  if (!seconds || *seconds <= 0) {
    throw BadSelection("--last takes a duration such as 30s or 5m, not '" + *last + "'");
  }
  last_ns_ = bounded_ns(*seconds);
}

Period TimeRange::resolve(const std::function<DataTimes()>& look) const {
  std::optional<DataTimes> known;
  const auto data = [&]() -> const DataTimes& { return known ? *known : known.emplace(look()); };
  const auto place = [&](const TimeFlag& time, std::int64_t by_ns) {
    if (time.kind() == TimeFlag::Kind::kFixed) return time.ns();
    if (time.kind() == TimeFlag::Kind::kOffset) return data().trigger_ns + time.ns();
    const bool has_bound = by_ns != kAllTime.end_ns;
    const std::int64_t ns = latest_in(time, {data().all.begin_ns, std::min(by_ns, data().end_ns)});
    return has_bound && ns > by_ns ? time.last_by(by_ns) : ns;
  };

  Period range = kAllTime;
  const bool until_follows = since_ && until_ && until_->kind() == TimeFlag::Kind::kRecurring;
  if (until_ && !until_follows) range.end_ns = storable(place(*until_, kAllTime.end_ns));
  if (since_) range.begin_ns = storable(place(*since_, range.end_ns));
  if (until_follows) {
    const std::int64_t before = until_->last_by(range.begin_ns);
    const std::int64_t after = until_->first_after(range.begin_ns);
    const bool is_slip = after - range.begin_ns > kLongestOvernightNs &&
                         range.begin_ns - before < kLongestOvernightNs / 3 &&
                         since_->kind() == TimeFlag::Kind::kRecurring;
    range.end_ns = storable(is_slip ? before : after);
  }
  if (last_ns_) {
    if (!until_) range.end_ns = storable(data().end_ns);
    range.begin_ns = storable(range.end_ns - *last_ns_);
  }
  if (since_ && until_ && range.begin_ns >= range.end_ns) {
    throw BadSelection("--since, " + exact_time(range.begin_ns) +
                       ", must be earlier than --until, " + exact_time(range.end_ns));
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

}  // namespace contprof::select
