#include "fr_dump/output/timeline/tracks.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "fr_dump/model/wording.h"

namespace contprof::timeline {
namespace {

// Linux keeps thread ids below 2^22.
constexpr std::uint32_t kFirstSideTrack = 10'000'000;

}  // namespace

std::uint32_t Tracks::add(std::uint32_t tid, TrackRole role) {
  const std::uint32_t id = role == TrackRole::kThread
                               ? tid
                               : kFirstSideTrack + static_cast<std::uint32_t>(tracks_.size());
  tracks_.push_back({id, tid, role});
  return id;
}

std::uint32_t Tracks::single(std::uint32_t tid, TrackRole role) {
  Group& group = groups_[{tid, role}];
  if (group.empty()) group.emplace(0, add(tid, role));
  return group.begin()->second;
}

std::uint32_t Tracks::with_room(std::uint32_t tid, TrackRole role, std::int64_t start_ns,
                                std::int64_t end_ns) {
  Group& group = groups_[{tid, role}];
  const auto too_late = group.upper_bound(start_ns);
  if (too_late == group.begin()) return group.emplace(end_ns, add(tid, role))->second;
  auto track = group.extract(std::prev(too_late));
  track.key() = end_ns;
  return group.insert(std::move(track))->second;
}

std::uint32_t Tracks::for_collective(std::string_view group, std::int64_t start_ns,
                                     std::int64_t end_ns) {
  const std::uint32_t index = find_or_make(group_indices_, group, [&] {
    group_names_.emplace_back(group);
    return static_cast<std::uint32_t>(group_names_.size() - 1);
  });
  return with_room(index, TrackRole::kCollectives, start_ns, end_ns);
}

std::vector<Track> Tracks::in_display_order(const RecordingInfo& info) const {
  const std::uint32_t first = info.trigger.subject ? info.trigger.subject->tid : info.pid;
  const auto rank = [first](const Track& track) {
    return std::tuple(track.role != TrackRole::kCollectives, track.tid != first, track.tid,
                      track.role, track.id);
  };
  std::vector<Track> sorted = tracks_;
  std::sort(sorted.begin(), sorted.end(),
            [&](const Track& a, const Track& b) { return rank(a) < rank(b); });
  return sorted;
}

std::string Tracks::name_of(const RecordingInfo& info, const Track& track) const {
  if (track.role == TrackRole::kCollectives) return "group " + group_names_[track.tid];
  if (track.role == TrackRole::kGaps) return "gaps in the recording";
  constexpr std::array kSuffixes{
      "", ": steps", "", ": overlapping", ": observations", ": Python stack", ": asyncio tasks"};
  return thread_name(info, track.tid) + kSuffixes[index_of(track.role)];
}

}  // namespace contprof::timeline
