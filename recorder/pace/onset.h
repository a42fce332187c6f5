// These find when work became slower. The rule and fr-dump use the same ones.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace contprof::pace {

// A Level is how slow some consecutive ranges were, in any unit.
struct Level {
  std::int64_t begin = 0;    // the first one's start, in any unit
  std::uint64_t number = 0;  // the first one's, if it is a step
  double value = 0;
  double count = 1;
};

struct Onset {
  Level first;
  bool is_drift = false;  // it rose little by little
};

// The rise from `usual` to `level` that lasts until the end of `levels`, which must not be empty.
Onset find_onset(std::span<const Level> levels, double usual, double level);

// The mean of the middle one or two. 0 if there are none.
double median(std::vector<double> values);

}  // namespace contprof::pace
