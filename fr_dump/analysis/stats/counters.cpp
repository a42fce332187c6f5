#include "fr_dump/analysis/stats/counters.h"

#include "recorder/args.h"

namespace contprof::views {
namespace {

bool tells_of_memory(std::string_view name) {
  return name == "rss_bytes" || name == "CPU allocated_bytes" ||
         (name.starts_with("GPU ") && (name.ends_with("_bytes") || name.ends_with("_retries") ||
                                       name.ends_with("memory used (MiB)")));
}

}  // namespace

void CounterTable::add(const Event& counter) {
  constexpr std::size_t kMostCounters = 96;
  constexpr std::size_t kCounterPoints = 300;
  const std::optional<double> value = number_arg(counter.args, "value");
  if (!value) return;
  auto found = trends_.find(counter.name);
  if (found == trends_.end()) {
    if (trends_.size() >= kMostCounters + (tells_of_memory(counter.name) ? 48 : 0)) {
      has_more_ = true;
      return;
    }
    found = trends_.try_emplace(std::string(counter.name), counter.name, kCounterPoints).first;
  }
  found->second.add(counter.end_ns, *value);
}

TopRows<Trend> CounterTable::finish() {
  TopRows<Trend> counters{{}, trends_.size() + (has_more_ ? 1 : 0)};
  for (auto& [name, builder] : trends_) counters.rows.push_back(builder.finish());
  std::stable_partition(counters.rows.begin(), counters.rows.end(),
                        [](const Trend& trend) { return tells_of_memory(trend.name); });
  return counters;
}

}  // namespace contprof::views
