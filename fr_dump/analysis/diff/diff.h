// A Comparison is what `fr-dump --diff` shows: two recordings side by side, by op and kernel.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fr_dump/analysis/diff/step_parts.h"
#include "fr_dump/analysis/page.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/model/totals_by_name.h"

namespace contprof::diff {

enum class Kind : std::uint8_t { kOp, kKernel, kCollective, kSpan };
inline constexpr std::size_t kKindCount = 4;

struct Totals {
  std::string name;
  // Where max_overhead left gaps, all of these are scaled up to the whole time.
  double count = 0;
  double ms = 0;
  // The part of these that is within whole steps.
  double count_in_steps = 0;
  double ms_in_steps = 0;

  double mean_ms() const { return count != 0 ? ms / count : 0; }
};

// One recording, with its processes added up.
struct Side {
  std::string input;
  std::size_t processes = 0;
  std::uint64_t steps = 0;
  double steps_ms = 0;
  StepParts parts;                         // of `steps_ms`
  double ops_recorded_share = 1;           // the least of its processes
  std::array<bool, kKindCount> is_seen{};  // max_overhead did not leave out all of that kind
  std::vector<std::string> notes;          // on what was not counted
  std::array<TotalsByName<Totals>, kKindCount> by_name;

  double per_step(double amount) const { return amount / static_cast<double>(steps); }
};

// Steps are looked for in `unfiltered`, as a selection by name or category leaves them out.
Side add_up(std::string input, std::span<Recording> processes, std::span<Recording> unfiltered);

struct Change {
  std::string_view name;
  Totals a;
  Totals b;
  double a_ms = 0;  // these two are per step, if the comparison is
  double b_ms = 0;

  double ms() const { return b_ms - a_ms; }
  std::optional<double> percent() const;
};

struct PartChange {
  StepPart part;
  double a_ms = 0;  // these two are per step
  double b_ms = 0;

  double ms() const { return b_ms - a_ms; }
};

// Refers to its sides.
struct Comparison {
  Comparison(const Side& before, const Side& after);

  const Side& a;
  const Side& b;
  bool is_per_step;
  std::array<std::vector<Change>, kKindCount> changes;  // largest first
  std::vector<PartChange> parts;  // the same; they add up to the change in the step
};

void add_text(Page& page, const Comparison& comparison);
std::string as_json(const Comparison& comparison);

}  // namespace contprof::diff
