// Viewers need the slices of a track to nest. Tracks finds each slice a track where they do.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/string_map.h"
#include "dump/events.h"

namespace contprof::timeline {

// In the order in which they are shown.
enum class TrackRole : std::uint8_t {
  kCollectives,
  kSteps,
  kThread,
  kOverlapping,
  kObservations,
  kSamples,
  kTasks,
  kGaps
};

struct Track {
  std::uint32_t id;  // the tid for kThread, else a number that no thread can have
  std::uint32_t tid;
  TrackRole role;
};

class Tracks {
 public:
  // The one track of this role.
  std::uint32_t single(std::uint32_t tid, TrackRole role);
  // One where the slice overlaps no other. Slices in order of their ends need the fewest.
  std::uint32_t with_room(std::uint32_t tid, TrackRole role, std::int64_t start_ns,
                          std::int64_t end_ns);

  // The same, among the tracks of a process group.
  std::uint32_t for_collective(std::string_view group, std::int64_t start_ns, std::int64_t end_ns);

  std::string name_of(const RecordingInfo& info, const Track& track) const;
  std::vector<Track> in_display_order(const RecordingInfo& info) const;

 private:
  // By the end of their last slice.
  using Group = std::multimap<std::int64_t, std::uint32_t>;

  std::uint32_t add(std::uint32_t tid, TrackRole role);

  std::map<std::pair<std::uint32_t, TrackRole>, Group> groups_;
  std::vector<Track> tracks_;
  std::vector<std::string> group_names_;  // a collective track's `tid` is an index into these
  StringMap<std::uint32_t> group_indices_;
};

}  // namespace contprof::timeline
