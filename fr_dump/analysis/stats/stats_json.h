// These write Stats as JSON, for the report and the summary alike. Each adds fields to the open
// object.
#pragma once

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "dump/json.h"
#include "fr_dump/analysis/stats/stats.h"

namespace contprof::stats {

// Writes fields whose size has a bound, whatever they hold. A scale below 1 lowers the bounds.
class BoundedJson {
 public:
  BoundedJson(Json& json, double scale) : json_(json), scale_(scale) {}

  Json& plain() { return json_; }
  std::size_t scaled(std::size_t most) const {
    return static_cast<std::size_t>(std::ceil(static_cast<double>(most) * scale_));
  }

  std::string shortened(std::string_view text, std::size_t most_bytes = 400) const {
    const std::string_view kept = cut_utf8(text, std::max<std::size_t>(scaled(most_bytes), 80));
    return std::string(kept) + (kept.size() < text.size() ? "…" : "");
  }

  BoundedJson& text(std::string_view key, std::string_view text, std::size_t most_bytes = 400) {
    json_.field(key, shortened(text, most_bytes));
    return *this;
  }

  // To the nanosecond, if it is in milliseconds.
  static double rounded(double number) {
    return std::abs(number) < 1e9 && std::abs(number) > 1e-9 ? std::round(number * 1e6) / 1e6
           : std::abs(number) <= 1e-9                        ? 0
                                                             : number;
  }

  template <typename Number>
  BoundedJson& number(std::string_view key, Number value) {
    json_.field(key, rounded(static_cast<double>(value)));
    return *this;
  }

  BoundedJson& period(Period time, std::int64_t origin_ns) {
    return number("begin_ms", to_ms(time.begin_ns - origin_ns))
        .number("end_ms", to_ms(time.end_ns - origin_ns));
  }

  BoundedJson& flag(std::string_view key, bool value) {
    json_.field(key, value);
    return *this;
  }

  template <typename Write>
  BoundedJson& object(std::string_view key, const Write& write) {
    json_.key(key).open('{');
    write();
    json_.close('}');
    return *this;
  }

  // An object with the first items as `rows`, and in `of` how many there are.
  template <typename Items, typename Write>
  BoundedJson& rows(std::string_view key, const Items& items, std::size_t of, std::size_t most,
                    const Write& write) {
    json_.key(key).open('{').field("of", of).key("rows").open('[');
    std::size_t room = scaled(most);
    for (auto item = items.begin(); item != items.end() && room > 0; ++item, --room) {
      json_.open('{');
      write(*item);
      json_.close('}');
    }
    json_.close(']').close('}');
    return *this;
  }

 private:
  Json& json_;
  double scale_;
};

// Times are given in ms after `origin_ns`.
void add_trend(BoundedJson& json, const Trend& trend, std::int64_t origin_ns);
void add_step_time(BoundedJson& json, const StepTime& time);
void add_gpu(BoundedJson& json, const Stats& stats, std::size_t most_rows);
void add_operators(BoundedJson& json, const Stats& stats, std::size_t most_rows);
void add_stats(BoundedJson& json, const Stats& stats, std::int64_t origin_ns);

}  // namespace contprof::stats
