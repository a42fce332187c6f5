#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "dump/events.h"

namespace contprof {

constexpr Section section_of(Lane lane) {
  return lane == Lane::kOverview ? Section::kOverview : Section::kDetail;
}
constexpr std::string_view name_of(Lane lane) { return kSectionNames[index_of(section_of(lane))]; }

struct Period {
  std::int64_t begin_ns = 0;
  std::int64_t end_ns = 0;

  bool meets(const Period& other) const {
    return begin_ns <= other.end_ns && other.begin_ns <= end_ns;
  }
  double seconds() const { return static_cast<double>(end_ns - begin_ns) / 1e9; }
};

// The time that a stream or a cut is about, and the parts of it for which each lane is complete.
struct Extent {
  enum class Held : std::uint8_t { kIncomplete, kOverview, kDetail, kBoth };
  struct Part {
    Period time;
    Held held;
  };

  Period range;
  std::array<std::vector<Period>, kLanes.size()> whole;  // in order, and apart

  // Limits `whole` to the range, sorts it and joins what touches.
  void tidy();
  double seconds_of(Lane lane) const;
  // All of the range, in order.
  std::vector<Part> parts() const;
};

// By Held.
inline constexpr std::array<std::string_view, 4> kHeldNames{"incomplete", "overview only",
                                                            "detail only", "overview and detail"};

}  // namespace contprof
