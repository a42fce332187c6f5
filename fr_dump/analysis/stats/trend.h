#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace contprof::views {

// Values over time, few enough to plot.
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

}  // namespace contprof::views
