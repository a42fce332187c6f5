// These find steady growth in a history. The recorder and fr-dump use the same ones, so what starts
// the sampling of the heap and what fires a rule is also what is explained.
#pragma once

#include <optional>
#include <span>

#include "recorder/memory/readings.h"

namespace contprof::memory {

// A Floor gives, for each time, the least that a column has been since. That is what was never
// given back, so buffers that come and go do not show in it.
class Floor {
 public:
  Floor(std::span<const Row> rows, std::int64_t Row::*column);

  double at(std::int64_t ns) const;
  std::span<const Row> rows() const { return rows_; }

 private:
  std::span<const Row> rows_;
  std::vector<double> values_;
};

struct Growth {
  std::int64_t begin_ns = 0;
  std::int64_t end_ns = 0;
  double bytes = 0;
  bool has_ended = false;  // it has been level for too long to be pausing

  double seconds() const { return static_cast<double>(end_ns - begin_ns) / kSecond; }
  double bytes_per_second() const { return bytes / seconds(); }
};

// The latest steady growth of a column. It lasts 2 s or more, and adds at least 16 MiB and 2%.
std::optional<Growth> find_growth(std::span<const Row> rows, std::int64_t Row::*column);
// The rows since the limit was last changed. Before that, something else counted against it.
std::span<const Row> under_last_limit(std::span<const Row> rows);
// find_growth() for what counts against the limit.
std::optional<Growth> find_growth_of_used(std::span<const Row> rows);
// The same for the process's own memory, or under an rlimit for the larger of the two.
std::optional<Growth> find_own_growth(std::span<const Row> rows, LimitKind limit);

}  // namespace contprof::memory
