// Where one dump of a process stops and a later one, which overlaps it, takes over.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "fr_dump/model/recording.h"

namespace contprof {

// Each dump turns ticks into times by itself, so two can differ a little on the same event.
class Seam {
 public:
  // Nothing unless `later` has some of the last events of `earlier`. `before` is the seam at which
  // `earlier` itself took over, if any.
  static std::optional<Seam> between(Process& earlier, Process& later, const Seam* before);

  // Add it to a time of the later dump to get the first dump's.
  std::int64_t shift_ns() const { return shift_ns_; }
  // Moves an event of the later dump to the first dump's clock. False if the earlier has it.
  bool admit(Event& event) const;

 private:
  using Track = std::pair<std::uint32_t, Category>;

  std::int64_t shift_ns_ = 0;
  // These are on the first dump's clock.
  std::int64_t time_ns_ = 0;
  std::map<Track, std::int64_t> last_ends_;
  std::map<Track, std::vector<std::pair<std::string, std::int64_t>>> open_starts_;
};

}  // namespace contprof
