#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/text.h"
#include "dump/rank_status/digest_line.h"
#include "fr_dump/input/logs/logs.h"

namespace contprof {
namespace {

using Parsed = nlohmann::json;

// Collectors may add spaces and escapes. This also bounds how deeply the JSON can nest.
constexpr std::size_t kLongestParsed = 4 * kLongestDigestLine;
constexpr std::int64_t kLargestTime = std::int64_t{1} << 61;

struct Malformed : std::exception {};

// Some collectors write every number as a double.
std::int64_t whole(const Parsed& value, std::int64_t least, std::int64_t most) {
  const auto rough = value.get<double>();
  if (!(rough >= static_cast<double>(least) && rough <= static_cast<double>(most)))
    throw Malformed();
  return value.get<std::int64_t>();
}

template <typename Enum>
Enum named(const Parsed& value, const auto& names) {
  const auto found = std::ranges::find(names, value.get<std::string>());
  if (found == names.end()) throw Malformed();
  return static_cast<Enum>(found - names.begin());
}

const Parsed& list_in(const Parsed& object, const char* key) {
  static const Parsed empty = Parsed::array();
  const auto found = object.find(key);
  return found != object.end() ? *found : empty;
}

CodeLine code_in(const Parsed& object) {
  return {object.at("function"), object.at("file"),
          static_cast<std::uint32_t>(whole(object.at("line"), 0, UINT32_MAX))};
}

std::optional<StuckFrame> stay_in(const Parsed& line, const char* key) {
  if (!line.contains(key)) return std::nullopt;
  const Parsed& object = line.at(key);
  StuckFrame stay{object.at("thread"),           code_in(object),           {}, object.at("ms"),
                  object.value("moving", false), object.value("gil", false)};
  if (object.contains("inside")) stay.inside = code_in(object.at("inside"));
  return stay;
}

// Calls and omissions both have it second.
Signature signature_in(const Parsed& row) {
  return {row.at(1), static_cast<std::uint64_t>(whole(row.at(2), 0, kLargestTime)), row.at(3)};
}

std::uint32_t rank_in(const Parsed& value, std::uint32_t most = kMostRanks - 1) {
  return static_cast<std::uint32_t>(whole(value, 0, most));
}

Channel channel_in(const Parsed& object, std::int64_t end_ns) {
  Channel channel;
  channel.group = object.at("group");
  if (object.contains("way")) {
    channel.way = named<Channel::Way>(object.at("way"), Channel::kWayNames);
    channel.peer = whole(object.at("peer"), -1, kMostRanks - 1);
  }
  if (object.contains("counted_from")) {
    channel.counted_from = whole(object.at("counted_from"), 0, kLargestTime);
  }
  for (const Parsed& run : list_in(object, "members")) {
    channel.members.push_back(
        {rank_in(run.at(0)), rank_in(run.at(1), kMostRanks), rank_in(run.at(2))});
  }
  for (const Parsed& row : object.at("calls")) {
    const std::int64_t start_ns = end_ns - 1000 * whole(row.at(4), -1'000'000'000, end_ns / 1000);
    const auto sequence = static_cast<std::uint64_t>(whole(row.at(0), 0, kLargestTime));
    if (!channel.calls.empty() && sequence <= channel.entered()) throw Malformed();
    channel.calls.push_back(
        {sequence, signature_in(row), start_ns,
         start_ns + 1000 * whole(row.at(5), 0, (end_ns - start_ns) / 1000 + 1'000'000'000),
         named<CollectiveRecord::State>(row.at(6), CollectiveRecord::kStateNames)});
  }
  if (channel.calls.empty()) throw Malformed();
  for (const Parsed& wait : list_in(object, "waits"))
    channel.waits.push_back(whole(wait, 0, UINT32_MAX));
  if (!channel.waits.empty()) {
    channel.last_wait = whole(object.at("last_wait"), 0, kLargestTime);
    channel.pace_ms = object.at("pace_ms");
  }
  return channel;
}

RankDigest digest_in(const Parsed& line) {
  RankDigest digest;
  digest.incident = line.at("incident");
  digest.place = {rank_in(line.at("rank")), rank_in(line.at("world_size"), UINT32_MAX),
                  whole(line.at("clock_offset_ns"), -kLargestTime, kLargestTime),
                  whole(line.at("clock_error_ns"), -1, kLargestTime)};
  digest.host = line.at("host");
  digest.pid = whole(line.at("pid"), 0, UINT32_MAX);
  digest.trigger = TriggerKind::named(line.at("trigger").get<std::string>());
  digest.reason = line.value("reason", "");
  digest.limit_ms = line.value("limit_ms", 0.0);
  digest.end_ns = whole(line.at("end_ns"), 0, 2 * kLargestTime);
  digest.life = named<RankDigest::Life>(line.at("life"), RankDigest::kLifeNames);
  if (line.contains("step")) digest.step = whole(line.at("step"), 0, kLargestTime);
  digest.stuck = stay_in(line, "stuck");
  digest.gil_holder = stay_in(line, "gil_holder");
  for (const Parsed& object : list_in(line, "busiest")) {
    digest.busiest.push_back({code_in(object), object.at("share")});
  }
  for (const Parsed& row : list_in(line, "omitted"))
    digest.omitted.push_back({row.at(0), signature_in(row)});
  for (const Parsed& object : list_in(line, "channels")) {
    digest.channels.push_back(channel_in(object, digest.end_ns));
  }
  digest.lacks_channels = line.value("partial", false);
  return digest;
}

}  // namespace

ParsedDigest parse_digest(std::string_view text) {
  try {
    std::istringstream stream{std::string(text.substr(0, kLongestParsed))};
    Parsed line;
    stream >> line;  // unlike parse(), it stops at the value's end
    if (whole(line.at(std::string(kDigestKey)), 1, INT32_MAX) > kDigestVersion)
      return {{}, 0, true};
    return {digest_in(line), static_cast<std::size_t>(stream.tellg())};
  } catch (const Parsed::exception&) {
    return {};
  } catch (const Malformed&) {
    return {};
  }
}

std::optional<std::string> unescape_json(std::string_view text) {
  std::size_t end = 0;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  const Parsed value = Parsed::parse('"' + valid_utf8(text.substr(0, end)) + '"', nullptr, false);
  return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
}

}  // namespace contprof
