#include "fr_dump/analysis/diff/step_parts.h"

#include <fmt/core.h>

#include "fr_dump/analysis/explain/slow_span/span_analysis.h"

namespace contprof::diff {

void add_step_parts(Recording& process, std::uint32_t tid, Period time, double ms,
                    StepParts& parts) {
  constexpr double kReadMs = 10'000;
  std::vector<explain::Range> all;
  scan(process, kNoTime, [&](const Event& event) {
    if (is_step(event) && event.tid == tid && time.contains(time_of(event)) &&
        (event.flags & kUnfinished) == 0)
      all.push_back({.time = time_of(event), .tid = tid});
  });
  // Of many, it takes some from all over that time.
  const double share =
      std::min(1.0, std::max(kReadMs / ms, 8.0 / static_cast<double>(all.size() + 1)));
  std::vector<explain::Range> read;
  double due = 0;
  for (const explain::Range& step : all) {
    if ((due -= share) >= 0) continue;
    read.push_back(step);
    ++due;
  }
  const auto window = explain::read_window_of(process, read);
  const explain::TimeBreakdown breakdown = explain::mean_breakdown(*window, read);
  double all_ms = 0;
  for (const auto& [blame, bucket] : breakdown) all_ms += bucket.ms;
  if (all_ms <= 0) return static_cast<void>(parts[{}] += ms);
  for (const auto& [blame, bucket] : breakdown) {
    StepPart part{blame.cause, {}};
    if (blame.label != nullptr && blame.cause != explain::Cause::kGc) {
      part.place = blame.label->name;
    } else if (blame.at != nullptr && blame.cause != explain::Cause::kCpuStarved) {
      part.place =
          fmt::format("{} ({})", blame.at->line().function, base_name(blame.at->line().file));
    }
    parts[std::move(part)] += bucket.ms * ms / all_ms;
  }
}

}  // namespace contprof::diff
