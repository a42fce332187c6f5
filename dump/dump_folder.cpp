#include "dump/dump_folder.h"

#include <fmt/core.h>
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <tuple>

#include "base/text.h"

namespace contprof {
namespace {

namespace fs = std::filesystem;

constexpr const char* kNamePattern = "contprof-*-[0-9]*-2???????T??????.???Z-*.frd";
constexpr std::int64_t kMillisecond = 1'000'000;

// What stands before and after the time.
std::pair<std::string, std::string> ends_of_name(const RecordingInfo& info) {
  return {fmt::format("contprof-{}-{}-", safe_in_a_name(info.host), info.pid),
          fmt::format("-{}.frd", safe_in_a_name(info.trigger.kind.name()))};
}

// 0 if there is none, which makes the file the oldest.
std::int64_t time_of_name(std::string_view name) {
  constexpr std::size_t kDigitsBeforeZ = 19;
  const std::size_t z = name.rfind("Z-");
  if (z == name.npos || z < kDigitsBeforeZ) return 0;
  return read_time_in_a_name(name.substr(z - kDigitsBeforeZ, kDigitsBeforeZ + 1)).value_or(0);
}

}  // namespace

std::string safe_in_a_name(std::string text) {
  const auto is_unsafe = [](char c) {
    return !((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
             c == '.' || c == '-');
  };
  std::replace_if(text.begin(), text.end(), is_unsafe, '_');
  return text;
}

// Not with gmtime, whose lock a fork could catch held.
std::string time_in_a_name(std::int64_t ns) {
  namespace chrono = std::chrono;
  const chrono::sys_time<chrono::milliseconds> time(chrono::milliseconds(ns / 1'000'000));
  const auto midnight = chrono::floor<chrono::days>(time);
  const chrono::year_month_day date(midnight);
  const chrono::hh_mm_ss clock(time - midnight);
  return fmt::format("{:04}{:02}{:02}T{:02}{:02}{:02}.{:03}Z", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()),
                     clock.hours().count(), clock.minutes().count(), clock.seconds().count(),
                     clock.subseconds().count());
}

std::optional<std::int64_t> read_time_in_a_name(std::string_view text) {
  namespace chrono = std::chrono;
  constexpr unsigned kLatestDate = 2116'00'00;
  unsigned date = 0;
  unsigned clock = 0;
  unsigned ms = 0;
  if (text.size() != 20 || !read_digits(text.substr(0, 8), date) ||
      !read_digits(text.substr(9, 6), clock) || !read_digits(text.substr(16, 3), ms) ||
      date > kLatestDate || date < 1970'00'00) {
    return std::nullopt;
  }
  const chrono::sys_days day(chrono::year(static_cast<int>(date / 10000)) /
                             chrono::month(date / 100 % 100) / chrono::day(date % 100));
  const chrono::nanoseconds time = day.time_since_epoch() + chrono::hours(clock / 10000) +
                                   chrono::minutes(clock / 100 % 100) +
                                   chrono::seconds(clock % 100) + chrono::milliseconds(ms);
  return time_in_a_name(time.count()) == text ? std::optional(time.count()) : std::nullopt;
}

std::string format_utc(std::int64_t ns, const char* format) {
  const std::time_t seconds = ns / 1'000'000'000;
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format, &parts)};
}

std::string new_dump_path(const std::string& folder, const RecordingInfo& info,
                          std::int64_t& last_ns) {
  const auto [before, after] = ends_of_name(info);
  std::int64_t ns = info.trigger.time_ns;
  // Further back than this, the clock has been set or the trigger is an older one.
  if (last_ns - ns < 1000 * kMillisecond) ns = std::max(ns, last_ns + kMillisecond);
  for (;; ns += kMillisecond) {
    last_ns = ns;
    std::string path = fmt::format("{}/{}{}{}", folder, before, time_in_a_name(ns), after);
    if (access(path.c_str(), F_OK) != 0) return path;
  }
}

bool is_given_name(std::string_view name, const RecordingInfo& info) {
  constexpr std::int64_t kMostMoved = 10'000 * kMillisecond;
  const auto [before, after] = ends_of_name(info);
  if (!name.starts_with(before)) return false;
  name.remove_prefix(before.size());
  if (!name.ends_with(after)) return false;
  name.remove_suffix(after.size());
  const std::optional<std::int64_t> ns = read_time_in_a_name(name);
  return ns && std::abs(*ns - info.trigger.time_ns) < kMostMoved;
}

std::string incident_file_name(const std::string& host, const std::string& incident) {
  return fmt::format("contprof-{}-incident-{}.json", safe_in_a_name(host), incident);
}

std::string_view incident_in_name(std::string_view name) {
  constexpr std::string_view kBefore = "-incident-";
  constexpr std::string_view kAfter = ".json";
  const std::size_t at = name.rfind(kBefore);
  if (!name.starts_with("contprof-") || at == name.npos || !name.ends_with(kAfter)) return {};
  name.remove_suffix(kAfter.size());
  name.remove_prefix(at + kBefore.size());
  std::uint64_t number = 0;
  return read_digits(name, number, 16) ? name : "";
}

bool is_incident_file_in(const std::string& folder, const std::string& path) {
  const std::string name(base_name(path));
  return path == folder + "/" + name && !incident_in_name(name).empty();
}

std::vector<DumpFile> list_dumps(const std::string& folder) {
  std::vector<DumpFile> dumps;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
    const std::string name = file->path().filename();
    if (fnmatch(kNamePattern, name.c_str(), 0) != 0) continue;
    const std::uint64_t bytes = file->file_size(error);
    if (!error)
      dumps.push_back({file->path(), bytes, time_of_name(name), file->last_write_time(error)});
  }
  std::sort(dumps.begin(), dumps.end(), [](const DumpFile& a, const DumpFile& b) {
    return std::tie(a.time_ns, a.modified, a.path) < std::tie(b.time_ns, b.modified, b.path);
  });
  return dumps;
}

}  // namespace contprof
