#include "fr_dump/select/date_parser.h"

#include <fmt/core.h>
#include <regex.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <utility>

#include "base/quantities.h"
#include "fr_dump/select/selection.h"

namespace contprof::select {
namespace {

constexpr const char* kNotATime =
    "is not a time; write one such as 03:12, 2026-03-04T03:12:30Z, 1772593950 or -30s";
constexpr std::string_view kMonthLetters = "janfebmaraprmayjunjulaugsepoctnovdec";

struct Zone {
  std::string_view name;
  int minutes;
};
// Those that mean one thing only. CST, IST and BST are taken only as names of the local zone.
constexpr std::array kZones{
    Zone{"z", 0},      Zone{"ut", 0},     Zone{"utc", 0},    Zone{"gmt", 0},    Zone{"wet", 0},
    Zone{"west", 60},  Zone{"cet", 60},   Zone{"cest", 120}, Zone{"eet", 120},  Zone{"eest", 180},
    Zone{"msk", 180},  Zone{"hkt", 480},  Zone{"sgt", 480},  Zone{"jst", 540},  Zone{"kst", 540},
    Zone{"aest", 600}, Zone{"aedt", 660}, Zone{"nzst", 720}, Zone{"nzdt", 780}, Zone{"est", -300},
    Zone{"edt", -240}, Zone{"mst", -420}, Zone{"mdt", -360}, Zone{"pst", -480}, Zone{"pdt", -420}};

// The parts come in many orders, so each is searched for and taken out, until nothing is left.
class Remainder {
 public:
  explicit Remainder(const std::string& text) : text_(" " + text + " ") {}

  // Replaces the first match with a space. The groups are then in (*this)[1] and so on.
  bool take(const std::string& pattern) {
    regex_t compiled;
    if (regcomp(&compiled, pattern.c_str(), REG_EXTENDED) != 0) throw std::bad_alloc();
    std::array<regmatch_t, kGroups> found{};
    const bool matches = regexec(&compiled, text_.c_str(), found.size(), found.data(), 0) == 0;
    regfree(&compiled);
    if (!matches) return false;
    for (std::size_t i = 0; i < kGroups; ++i) {
      const auto [begin, end] = found[i];
      groups_[i] = begin < 0 ? "" : text_.substr(begin, end - begin);
    }
    text_.replace(found[0].rm_so, groups_[0].size(), 1, ' ');
    return true;
  }
  void take_all(const std::string& pattern) {
    while (take(pattern)) {
    }
  }

  const std::string& operator[](std::size_t group) const { return groups_[group]; }
  int number(std::size_t group) const { return std::stoi("0" + groups_[group]); }
  void put_back(const std::string& text) { text_ = " " + text + text_; }
  bool is_empty() const { return text_.find_first_not_of(' ') == std::string::npos; }

 private:
  static constexpr std::size_t kGroups = 12;

  std::string text_;
  std::array<std::string, kGroups> groups_;
};

std::optional<std::int64_t> local_zone_named(const std::string& name) {
  constexpr std::time_t kQuarter = 91 * 86400;
  for (int quarters = 0; quarters < 4; ++quarters) {
    const std::time_t time = std::time(nullptr) - quarters * kQuarter;
    std::tm parts{};
    localtime_r(&time, &parts);
    if (parts.tm_zone != nullptr && normalized(parts.tm_zone) == name) return parts.tm_gmtoff;
  }
  return std::nullopt;
}

// Spells 20260304T031230 and glog's I0304 out, for the other steps to find.
void expand_compact_forms(Remainder& text) {
  if (text.take("^ +([0-9]{4})([0-9]{2})([0-9]{2})[-t_ ]?([0-9]{2})([0-9]{2})([0-9]{2})?"
                "([^0-9:].*)$")) {
    text.put_back(fmt::format("{}-{}-{} {}:{}:{:02}{}", text[1], text[2], text[3], text[4], text[5],
                              text.number(6), text[7]));
  } else if (text.take("^ +[iwef]?([0-9]{4})([0-9]{2})([0-9]{2})[t ]")) {
    text.put_back(fmt::format("{}-{}-{}", text[1], text[2], text[3]));
  } else if (text.take("^ +[iwef]([0-9]{2})([0-9]{2}) ")) {
    text.put_back(text[1] + "-" + text[2]);
  } else if (text.take("^ +([0-9]{1,2}/[a-z]{3}/[0-9]{4}):")) {  // web servers'
    text.put_back(text[1]);
  }
}

void read_zone_offset(const std::string& written, WrittenDate& date) {
  Remainder offset(written);
  if (!offset.take("([-+])([0-9]{1,2}):?([0-9]{2})? ")) return;
  if (offset[2].size() + offset[3].size() == 3 && offset[0].find(':') == std::string::npos) {
    throw BadSelection("has an unclear zone; write it as +02:00");
  }
  if (offset.number(2) > 14 || offset.number(3) > 59) throw BadSelection("has no valid zone");
  date.zone_s = (offset[1] == "-" ? -60 : 60) * (offset.number(2) * 60 + offset.number(3));
}

void take_time(Remainder& text, WrittenDate& date) {
  const std::string half = " ?(([ap])\\.?m\\.?)";
  const std::string zone = "( *(utc|gmt)? ?[-+][0-9]{1,2}(:?[0-9]{2})?)?";
  int hour = 0;
  std::string which_half;
  std::string offset;
  if (text.take("[ t_]([0-9]{1,2}):([0-9]{2})(:([0-9]{2})([.,]([0-9]+))?)?(" + half + ")?" +
                zone)) {
    if (text.number(2) > 59 || text.number(4) > 60) throw BadSelection("has no valid time of day");
    hour = text.number(1);
    date.second_of_day = text.number(2) * 60 + text.number(4);
    date.fraction_ns = std::stoll((text[6] + "000000000").substr(0, 9));
    which_half = text[9];
    offset = text[10];
  } else if (text.take(" ([0-9]{1,2})" + half + zone)) {
    hour = text.number(1);
    which_half = text[3];
    offset = text[4];
  } else if (text.take(" (noon|midnight) ")) {
    hour = text[1] == "noon" ? 12 : 0;
  } else {
    return;
  }
  if (hour > (which_half.empty() ? 23 : 12)) throw BadSelection("has no valid time of day");
  if (!which_half.empty()) hour = hour % 12 + (which_half == "p" ? 12 : 0);
  date.has_time = true;
  date.second_of_day += hour * 3600;
  read_zone_offset(offset, date);
}

void take_date(Remainder& text, WrittenDate& date) {
  const std::string month =
      "(january|february|march|april|may|june|july|august|september|october|november|december|"
      "jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\\.?";
  const std::string day = "([0-9]{1,2})(st|nd|rd|th|\\.)?";
  const auto set = [&date](int year, int in_month, int on_day) {
    namespace chrono = std::chrono;
    constexpr int kLeapYear = 2000;
    if (!(chrono::year(year != 0 ? year : kLeapYear) / in_month / on_day).ok() ||
        (year != 0 && (year < 1970 || year > 2115))) {
      throw BadSelection("has no valid date");
    }
    date.year = year;
    date.month = in_month;
    date.day = on_day;
  };
  const auto number_of = [](const std::string& name) {
    return static_cast<int>(kMonthLetters.find(name.substr(0, 3)) / 3 + 1);
  };
  const auto take_year = [&text] { return text.take(" ([0-9]{4}) ") ? text.number(1) : 0; };

  if (text.take(" (today|yesterday) ")) {
    date.days_ago = text[1] == "today" ? 0 : 1;
  } else if (text.take(" ([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2}) ")) {
    set(text.number(1), text.number(2), text.number(3));
  } else if (text.take(" ([0-9]{4})-" + month + "-([0-9]{1,2}) ")) {
    set(text.number(1), number_of(text[2]), text.number(3));
  } else if (text.take(" ([0-9]{2})-([0-9]{2}) ")) {  // as in vLLM's log
    set(0, text.number(1), text.number(2));
  } else if (text.take(" ([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4}) ") ||
             text.take(" ([0-9]{1,2})/([0-9]{1,2}) ")) {
    const int first = text.number(1);
    const int second = text.number(2);
    if (first <= 12 && second <= 12 && first != second) {
      throw BadSelection(
          fmt::format("could have the month or the day first; write {0}{1:02}-{2:02} or "
                      "{0}{2:02}-{1:02}",
                      text[3].empty() ? "" : text[3] + "-", first, second));
    }
    set(text.number(3), std::min(first, second), std::max(first, second));
  } else if (text.take(" [0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2} ")) {
    throw BadSelection("could have the year, the month or the day first; write it as 2026-03-04");
  } else if (text.take(" " + day + "[-/ ]*" + month + "[-/ ]")) {
    const std::pair found(number_of(text[3]), text.number(1));
    set(take_year(), found.first, found.second);
  } else if (text.take(" " + month + " *" + day + " ")) {
    const std::pair found(number_of(text[1]), text.number(2));
    set(take_year(), found.first, found.second);
  }
}

void take_zone_name(Remainder& text, WrittenDate& date) {
  if (!text.take(" ([a-z]{1,5}) ")) return;
  std::optional<std::int64_t> named = local_zone_named(text[1]);
  for (const Zone& zone : kZones) {
    if (!named && zone.name == text[1]) named = zone.minutes * 60;
  }
  if (date.zone_s && (text[1].size() >= 3 || named)) return;  // Go gives both
  if (!named) {
    throw BadSelection("has the zone or word '" + text[1] +
                       "', which is unknown or ambiguous; write a zone as +02:00 or UTC");
  }
  date.zone_s = named;
}

}  // namespace

WrittenDate read_written_date(const std::string& text) {
  Remainder rest(text);
  WrittenDate date;
  rest.take_all("[][()\t]");
  expand_compact_forms(rest);
  take_time(rest, date);
  rest.take_all(",| (at|on|of) ");
  const bool has_weekday = rest.take(" (mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?[ .]");
  take_date(rest, date);
  if (has_weekday && date.month == 0)
    throw BadSelection("needs a date as well as the day of the week");
  if (!date.has_time && date.month == 0 && !date.days_ago) throw BadSelection(kNotATime);
  take_zone_name(rest, date);
  if (!rest.is_empty()) throw BadSelection(kNotATime);
  return date;
}

}  // namespace contprof::select
