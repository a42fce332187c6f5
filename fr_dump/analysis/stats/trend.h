// A Trend is values over time, few enough to plot.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "fr_dump/model/totals_by_name.h"
#include "recorder/event.h"

namespace contprof::stats {

struct Trend {
  struct Point {
    std::int64_t time_ns = 0;
    double value = 0;
    std::string args;  // see args.h
  };

  std::string name;
  // In order. If there were too many, the lowest and the highest of each stretch of time.
  std::vector<Point> points;
  std::uint64_t count = 0;
  double sum = 0;
  double min = 0;
  double max = 0;
  double first = 0;
  double last = 0;
  // Beyond 8,192 values, these two are of a random sample.
  double median = 0;
  double p99 = 0;
};

class TrendBuilder {
 public:
  TrendBuilder(std::string_view name, std::size_t most_points);

  void add(std::int64_t time_ns, double value, std::string_view args = {});
  Trend finish();

 private:
  void thin();

  Trend trend_;
  std::size_t most_points_;
  std::int64_t first_ns_ = INT64_MAX;
  std::int64_t last_ns_ = INT64_MIN;
  std::vector<double> sample_;
  std::uint64_t random_ = 0;
};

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

}  // namespace contprof::stats
