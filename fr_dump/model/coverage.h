// Coverage says for which time a recording has every event. Totals over any other time would count
// the long ops and miss the short ones.
#pragma once

#include "dump/recording_info.h"
#include "fr_dump/model/interval_set.h"
#include "recorder/event.h"

namespace contprof {

struct Coverage {
  enum class Held : std::uint8_t { kIncomplete, kOverview, kDetail, kBoth };
  struct Part {
    Period time;
    Held held;
  };

  // Open ranges and the last collectives can be much older than this.
  Period range;
  std::array<IntervalSet, kLanes.size()> lanes;  // when each is complete
  // It is of a stream, a cut, an imported trace or dumps with holes between them. Outputs then list
  // its parts, and the collectives at its edges can look unfinished.
  bool is_cut = false;
  bool has_lost_detail = false;  // in a whole dump

  // This is what a whole dump's header comes to.
  static Coverage of(const RecordingInfo& info);

  IntervalSet& lane(Lane which) { return lanes[index_of(which)]; }
  const IntervalSet& lane(Lane which) const { return lanes[index_of(which)]; }
  // Sorts the lanes, and limits them to the range.
  void normalize();
  // Sets held_s.
  void write_to(CoverageInfo& info) const;

  // The parts of the range in which both lanes are complete.
  IntervalSet complete() const;
  bool has_detail_for(Period time) const;
  // All of the range, in order.
  std::vector<Part> parts() const;
};

// These go by Coverage::Held.
inline constexpr std::array<std::string_view, 4> kHeldNames{"incomplete", "overview only",
                                                            "detail only", "overview and detail"};

// Adds the parts to the open object.
void add_fields(Json& json, const Coverage& coverage);

// BudgetGaps are the times in which max_overhead left out ops or kernels, the long ones too. An old
// CUPTI stays on while ops are off, so each has its own.
struct BudgetGaps {
  IntervalSet of_ops;
  IntervalSet of_kernels;

  // These two are for a pass that is made anyway.
  void add(const Event& event);
  void normalize();
};

// Makes a header tell of the cut alone. Its first event may have begun before the range.
void describe_cut(const Coverage& coverage, std::int64_t begin_ns, RecordingInfo& info);

}  // namespace contprof
