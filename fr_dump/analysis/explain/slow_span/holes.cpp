#include "fr_dump/analysis/explain/slow_span/holes.h"

#include <algorithm>
#include <cmath>

namespace contprof::causes {

double sampling_period_ms(const Scene& scene) {
  constexpr double kUsualPeriodMs = 10;
  std::vector<double> periods{kUsualPeriodMs};
  for (const auto& [tid, thread] : scene.threads) {
    for (const Sample& sample : thread.samples.items) {
      if (sample.looks != 0)
        periods.push_back(ms_of(sample.time) / static_cast<double>(sample.looks));
    }
  }
  std::sort(periods.begin(), periods.end());
  return std::max(kUsualPeriodMs, periods[periods.size() / 4]);
}

// A blocked thread's run goes on through a stop of the whole process, with too few looks for its
// length. If that is most of the run, it becomes the hole that a running thread would have.
void note_sampled_time(Scene& scene, Sample& sample) {
  const double seen_ms = static_cast<double>(sample.looks) * scene.period_ms;
  const bool has_stop = scene.has_samples && sample.is_blocked() &&
                        ms_of(sample.time) - seen_ms >= ms_of({0, kStopNs});
  if (has_stop && seen_ms > ms_of(sample.time) / 2) return;
  if (has_stop) sample.time.end_ns = sample.time.begin_ns + std::llround(seen_ms * 1e6);
  scene.sampled.items.push_back({sample.time});
}

bool is_stop(const Scene& scene, const Thread& thread, Period hole) {
  if (!scene.has_samples) return false;
  const auto next = scene.sampled.after(hole.begin_ns);
  if (next == scene.sampled.items.begin() || next == scene.sampled.items.end()) return false;
  const Period whole{std::prev(next)->time.end_ns, next->time.begin_ns};
  if (whole.end_ns - whole.begin_ns < kStopNs || !whole.meets(hole) ||
      whole.begin_ns > hole.begin_ns || whole.end_ns < hole.end_ns)
    return false;
  double ran_ms = 0;
  thread.usage.each(whole, [&ran_ms](Period part, const Usage& usage) {
    // What it ran may all have been outside the hole.
    ran_ms += std::max(0.0, usage.cpu_ms - (ms_of(usage.time) - ms_of(part)));
  });
  const auto is_pause = [whole](const Named& gap) {
    return gap.time.meets(whole) && gap.label->detail.find("pause") != std::string_view::npos;
  };
  return ran_ms < ms_of(whole) / 2 && std::ranges::none_of(scene.gaps, is_pause);
}

const Sample* sample_for(const Thread& thread, Period hole) {
  // If its usage was read, it was watched, and the sampler was only late.
  const bool is_watched = thread.usage.ms_within(hole) > ms_of(hole) / 2;
  const std::int64_t reach_ns = is_watched ? 6 * kStopNs : kStopNs;
  const std::vector<Sample>& samples = thread.samples.items;
  const auto next = thread.samples.after(hole.begin_ns);
  if (next != samples.end() && next->time.begin_ns - hole.begin_ns < reach_ns) return &*next;
  if (next == samples.begin() || hole.end_ns - std::prev(next)->time.end_ns >= reach_ns)
    return nullptr;
  return &*std::prev(next);
}

}  // namespace contprof::causes
