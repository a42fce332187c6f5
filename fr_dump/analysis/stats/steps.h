// A StepTable says where the time of a step goes.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>

#include "fr_dump/analysis/stats/sweep_line.h"
#include "fr_dump/model/totals_by_name.h"

namespace contprof::stats {

// Of one step, or of several together. Each moment counts for one part.
struct StepTime {
  std::int64_t start_ns = 0;
  std::uint64_t count = 0;
  double compute_ms = 0;
  double communication_ms = 0;
  double data_ms = 0;
  double idle_ms = 0;
  double unrecorded_ms = 0;
  double loader_ms = 0;  // the part of `data_ms` that is not copying
  double gc_ms = 0;      // garbage collection that no compute hid

  double total_ms() const {
    return compute_ms + communication_ms + data_ms + idle_ms + unrecorded_ms;
  }
  void add(const StepTime& other, double weight = 1);
};

struct Steps {
  std::string unit;  // "step", or the span that stands in; empty if it is all the recording
  std::uint32_t tid = 0;
  bool is_of_gpu = false;  // compute means kernels, not ops
  StepTime all;
  StepTime incident;
  StepTime usual;  // the others, and of those only the ones recorded whole, as far as there are any
  // Under a budget, `usual` is of all the others, with what was recorded of them scaled up.
  bool is_usual_scaled = false;
  std::vector<StepTime> bars;  // in order; of many steps, each has several
};

struct Interest {
  // Without steps, spans of this name stand in for them, or else those that take the most time.
  std::string span;
  std::optional<Period> incident;
  std::int64_t from_ns = 0;  // what ends earlier is left out
};

class StepTable {
 public:
  explicit StepTable(Interest interest) : interest_(std::move(interest)) {}

  // A step or a span.
  void add(const Event& range, IntervalSorter& sorter);
  void begin_sweep(Period window, bool has_budget_gaps, bool has_gpu_work);
  void sweep(const Interval& interval);
  Steps finish();

 private:
  static constexpr std::uint32_t kStepRow = UINT32_MAX;
  using Unit = std::pair<std::uint32_t, std::uint32_t>;  // a row of the names, and a thread

  // Time in which the same was under way of what a gap does not hide.
  struct Circumstance {
    StepTime all;
    StepTime recorded;
  };

  void advance(std::int64_t ns);
  void count(double ms, StepTime& time) const;
  void count_for_usual(double ms);
  bool is_in_collective() const;
  bool is_in_incident() const;
  void scale_up_usual();
  void close_step();

  Interest interest_;
  TotalsByName<> names_;  // each with those of its spans that overlap others
  std::map<Unit, double> ms_by_unit_;
  std::optional<Unit> unit_;
  SweepLine sweep_;
  Period step_;
  StepTime time_;
  StepTime outside_incident_;
  bool has_budget_gaps_ = false;
  std::array<Circumstance, 8> circumstances_;
  std::uint64_t steps_per_bar_ = 1;
  Steps steps_;
};

}  // namespace contprof::stats
