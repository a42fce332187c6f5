#include "fr_dump/analysis/explain/slow_span/cpu_waits.h"

#include <algorithm>

namespace contprof::causes {

double CpuWaits::share_of(const Usage& usage, const Sample* sample) {
  if (&usage != last_usage_) {
    last_usage_ = &usage;
    blocked_ms_ = 0;
    thread_.samples.each(usage.time, [this](Period part, const Sample& one) {
      blocked_ms_ += one.is_blocked() ? ms_of(part) : 0;
    });
  }
  const double runnable_ms = std::max(ms_of(usage.time) - blocked_ms_, 1e-6);
  const double of_runnable = std::min(
      usage.run_queue_ms / std::max(runnable_ms, usage.run_queue_ms + usage.cpu_ms + 1e-6), 1.0);
  if (sample == nullptr || !sample->is_blocked()) return of_runnable;
  return std::clamp((usage.run_queue_ms - of_runnable * runnable_ms) / std::max(blocked_ms_, 1e-6),
                    0.0, 1.0);
}

}  // namespace contprof::causes
