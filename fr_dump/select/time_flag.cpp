#include "fr_dump/select/time_flag.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>

#include "base/clock.h"
#include "base/quantities.h"

namespace contprof {
namespace {

namespace chrono = std::chrono;
using Day = chrono::sys_days;

constexpr std::int64_t kNsPerSecond = 1'000'000'000;
constexpr std::int64_t kSecondsPerDay = 86400;

std::int64_t local_offset_s(std::time_t time) {
  std::tm parts{};
  localtime_r(&time, &parts);
  return parts.tm_gmtoff;
}

// The day that the writer's clock showed at that moment.
Day day_at(const WrittenDate& written, std::int64_t ns) {
  const std::int64_t seconds = ns / kNsPerSecond;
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
  return seconds * kNsPerSecond + written.fraction_ns;
}

bool is_all_digits(std::string_view text) {
  return text.find_first_not_of("0123456789") == std::string_view::npos;
}

}  // namespace

std::int64_t bounded_ns(double seconds) { return std::llround(std::min(seconds, 3e9) * 1e9); }

TypedTime::TypedTime(const std::string& option, const std::string& text)
    : as_typed_(option + " '" + text.substr(0, 100) + "'") {
  constexpr std::size_t kLongest = 200;
  tzset();
  try {
    if (text.size() > kLongest) throw BadTime("is too long to be a time");
    read(normalized(text));
  } catch (const BadTime& error) {
    throw BadTime(as_typed_ + " " + error.what());
  }
}

void TypedTime::read(const std::string& text) {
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

bool TypedTime::read_relative(const std::string& text) {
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
      throw BadTime("could be before or after the trigger; write -" + text + " or +" + text);
    }
    return false;
  }
  const std::optional<double> seconds = parse_seconds(rest);
  if (!seconds) return false;
  kind_ = is_from_now ? Kind::kFixed : Kind::kOffset;
  ns_ = (is_from_now ? wall_now_ns() : 0) + sign * bounded_ns(*seconds);
  return true;
}

bool TypedTime::read_epoch(std::string_view text) {
  const bool is_marked = text.starts_with('@');
  if (is_marked) text.remove_prefix(1);
  const std::string_view whole = text.substr(0, text.find('.'));
  const std::string_view fraction = text.substr(std::min(whole.size() + 1, text.size()));
  if (!is_all_digits(whole) || !is_all_digits(fraction)) return false;
  // From 2001 on, seconds have 10 digits and each finer unit 3 more. So 8, 12 and 14 are dates.
  if (whole.size() < 10 || whole.size() > 19 || whole.size() % 3 != 1) return false;
  const std::string digits = (std::string(whole).append(fraction) + "000000000").substr(0, 19);
  if (digits > "4600000000000000000") throw BadTime("is an epoch number after the year 2115");
  ns_ = std::stoll(digits);
  return true;
}

std::int64_t TypedTime::occurrence(std::int64_t ns, int direction) const {
  const WrittenDate written = written_.value_or(WrittenDate{});
  for (Day day = day_at(written, ns);; day += chrono::days(direction)) {
    const chrono::year_month_day date(day);
    if (written.month != 0 && date != date.year() / written.month / written.day) continue;
    const std::int64_t moment = ns_on(written, day);
    if (direction < 0 ? moment <= ns : moment > ns) return moment;
  }
}

void TypedTime::refuse_if_ambiguous(std::int64_t ns) const {
  if (!written_ || !written_->has_time) return;
  const std::size_t moments = moments_on(*written_, day_at(*written_, ns)).size();
  if (moments == 1) return;
  throw BadTime(as_typed_ + (moments == 0 ? " is skipped" : " comes twice") +
                " as the local clock changes for summer time; add a zone, such as +02:00 or UTC");
}

}  // namespace contprof
