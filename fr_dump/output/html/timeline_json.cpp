#include <set>
#include <tuple>
#include <utility>

#include "base/string_map.h"
#include "fr_dump/output/html/timeline.h"

namespace contprof::html {
namespace {

constexpr std::size_t kTimelineBytes = 2'400'000;
constexpr std::size_t kMostTracks = 200;
constexpr std::array kRoleNames{"steps", "overlapping", "thread", "state",
                                "stack", "collectives", "stream", "gaps"};

struct PlacedSlice {
  Period time;
  std::uint64_t depth;  // orders those with equal times
  std::uint32_t kind;
  std::uint32_t args;
};

// Texts that slices refer to by number.
struct TextTable {
  StringMap<std::uint32_t> numbers;
  std::string json;
  Json list{json};

  // `item` is JSON.
  std::uint32_t number_of(const std::string& item) {
    return find_or_make(numbers, item, [&] {
      list.raw(item);
      return static_cast<std::uint32_t>(numbers.size());
    });
  }
};

std::string kind_json(const stats::BoundedJson& json, const Timeline::Slice& slice) {
  std::string text;
  Json kind(text);
  kind.open('[').value(traits(slice.category).name).value(json.shortened(slice.name));
  if (slice.is_unfinished) kind.value(true);
  kind.close(']');
  return text;
}

std::string args_json(const stats::BoundedJson& json, std::string_view args) {
  std::string text;
  Json(text).value(json.shortened(describe_args(args), 300));
  return text;
}

void add_track(stats::BoundedJson& json, const Timeline& timeline, const TimelineTrack& track,
               std::vector<PlacedSlice> slices, std::int64_t origin_ns) {
  json.number("process", track.process).number("tid", track.tid).number("device", track.device);
  json.text("role", kRoleNames[index_of(track.role)]);
  const auto thread = timeline.threads.find({track.process, track.tid});
  if (thread != timeline.threads.end()) json.text("thread", thread->second, 100);
  std::sort(slices.begin(), slices.end(), [](const PlacedSlice& a, const PlacedSlice& b) {
    return std::tie(a.time.begin_ns, b.time.end_ns, a.depth) <
           std::tie(b.time.begin_ns, a.time.end_ns, b.depth);
  });
  // Four numbers a slice: its start after the last one's, its duration, its kind and its args.
  Json& numbers = json.plain().key("slices").open('[');
  std::int64_t last_ns = origin_ns;
  for (const PlacedSlice& slice : slices) {
    numbers.value(slice.time.begin_ns - std::exchange(last_ns, slice.time.begin_ns));
    numbers.value(slice.time.end_ns - slice.time.begin_ns).value(slice.kind).value(slice.args);
  }
  numbers.close(']');
}

}  // namespace

void add_timeline(stats::BoundedJson& json, const Timeline& timeline, std::int64_t origin_ns) {
  constexpr std::size_t kBytesPerSlice = 20;
  TextTable kinds;
  TextTable args;
  std::map<TimelineTrack, std::vector<PlacedSlice>> tracks;
  std::set<TimelineTrack> tracks_left_out;
  std::size_t count = 0;
  double weight_left_out = timeline.weight_left_out;
  for (const Timeline::Slice& slice : timeline.slices) {
    if (count * kBytesPerSlice + kinds.json.size() + args.json.size() >
        json.scaled(kTimelineBytes)) {
      weight_left_out = slice.weight;
      break;
    }
    if (tracks.size() >= json.scaled(kMostTracks) && !tracks.contains(slice.track)) {
      tracks_left_out.insert(slice.track);
      continue;
    }
    // The outer frame arrives first, and the outer range last.
    const std::uint64_t depth =
        slice.category == Category::kSample ? slice.arrival : ~slice.arrival;
    tracks[slice.track].push_back({slice.time, depth, kinds.number_of(kind_json(json, slice)),
                                   args.number_of(args_json(json, slice.args))});
    ++count;
  }

  json.number("count", count).number("of", timeline.of).number("favour", Timeline::kFavour);
  json.plain().field("weight_left_out", weight_left_out);
  json.plain().key("kinds").raw("[" + kinds.json + "]").key("args").raw("[" + args.json + "]");
  json.rows(
      "tracks", tracks, tracks.size() + tracks_left_out.size(), kMostTracks,
      [&](const auto& track) { add_track(json, timeline, track.first, track.second, origin_ns); });
}

}  // namespace contprof::html
