#pragma once

#include <array>
#include <cstdint>

#include "fr_dump/analysis/stats/views.h"

namespace contprof::views {

// The views of a recording's latest work alone, which take a moment however large it is.
class RecentViews {
 public:
  explicit RecentViews(const RecordingInfo& info) : time_{info.begin_ns, info.end_ns} {}

  // Takes every event first, to learn where the work is.
  void count(const Event& event);
  Views read(StoredSource& source) const;

 private:
  Period time_;
  std::array<std::uint64_t, 4096> counts_{};  // by the time of their end
};

}  // namespace contprof::views
