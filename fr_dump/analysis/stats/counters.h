#pragma once

#include <map>

#include "fr_dump/analysis/stats/trend.h"
#include "fr_dump/model/totals_by_name.h"
#include "recorder/event.h"

namespace contprof::views {

// Each counter over time. Those of memory come first, and have room of their own.
class CounterTable {
 public:
  void add(const Event& counter);
  // `of` counts one for all those that found no room.
  TopRows<Trend> finish();

 private:
  std::map<std::string, TrendBuilder, std::less<>> trends_;
  bool has_more_ = false;
};

}  // namespace contprof::views
