#include "fr_dump/model/coverage.h"

#include <algorithm>
#include <map>

namespace contprof {

void Extent::tidy() {
  for (std::vector<Period>& periods : whole) {
    std::ranges::sort(periods, {}, &Period::begin_ns);
    std::vector<Period> joined;
    for (const Period& raw : periods) {
      const Period next{std::max(raw.begin_ns, range.begin_ns), std::min(raw.end_ns, range.end_ns)};
      if (next.begin_ns >= next.end_ns) continue;
      if (joined.empty() || !joined.back().meets(next)) joined.push_back(next);
      joined.back().end_ns = std::max(joined.back().end_ns, next.end_ns);
    }
    periods = std::move(joined);
  }
}

double Extent::seconds_of(Lane lane) const {
  double seconds = 0;
  for (const Period& period : whole[index_of(lane)]) seconds += period.seconds();
  return seconds;
}

std::vector<Extent::Part> Extent::parts() const {
  // At each time, the lanes that begin or stop being whole, as bits of Held.
  std::map<std::int64_t, unsigned> changes{{range.begin_ns, 0}, {range.end_ns, 0}};
  for (const Lane lane : kLanes) {
    for (const Period& period : whole[index_of(lane)]) {
      changes[period.begin_ns] ^= 1U << index_of(lane);
      changes[period.end_ns] ^= 1U << index_of(lane);
    }
  }
  std::vector<Part> parts;
  unsigned held = 0;
  for (auto at = changes.begin(); std::next(at) != changes.end(); ++at) {
    held ^= at->second;
    parts.push_back({{at->first, std::next(at)->first}, static_cast<Held>(held)});
  }
  return parts;
}

}  // namespace contprof
