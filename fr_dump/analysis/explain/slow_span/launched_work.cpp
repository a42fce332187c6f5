// A range is judged with the GPU time that it launched, since the host may run far ahead.
#include <algorithm>

#include "fr_dump/analysis/explain/slow_span/span_index.h"
#include "fr_dump/model/conventions.h"
#include "fr_dump/model/gpu_links.h"

namespace contprof::explain {
namespace {

constexpr std::size_t kMostLaunches = 1'000'000;  // the latest
constexpr std::size_t kMostVisits = 100'000'000;

struct Launch {
  std::int64_t call_ns;
  Period work;
  std::uint32_t tid;
};

std::vector<Launch> launches_in(Recording& process) {
  GpuLinks links;
  scan(process, kAnyTime, [&links](const Event& event) { links.add(event); });
  links.join();
  const auto& works = links.works();
  std::vector<Launch> launches;
  for (std::size_t i = works.size() - std::min(works.size(), kMostLaunches); i < works.size();
       ++i) {
    const GpuLinks::Work& work = works[i];
    const GpuLinks::Call* call = links.launch_of(work);
    if (call != nullptr && is_gpu_work(work.category))
      launches.push_back({call->start_ns, {work.start_ns, work.end_ns}, call->tid});
  }
  std::ranges::sort(launches, {}, &Launch::call_ns);
  return launches;
}

}  // namespace

void add_gpu_time(Recording& process, SpanIndex& index) {
  const RecordingInfo& info = process.info();
  const auto gpu = info.sources.find("gpu");
  const bool may_have_gpu =
      gpu != info.sources.end() ? is_on(gpu->second) : info.trigger.kind == TriggerKind::kImport;
  if (!may_have_gpu || index.series.empty()) return;
  const std::vector<Launch> launches = launches_in(process);
  std::size_t visits = 0;
  const auto measure = [&](const Series& series, Range& range) {
    // Autograd's threads launch a step's backward pass. Tasks share their thread's launches.
    const bool is_step = series.category == Category::kStep || series.name.starts_with(kStepPrefix);
    if ((range.flags & (kOverlapping | kUnfinished)) != 0 || visits > kMostVisits) return;
    IntervalSet busy;
    for (auto at = std::ranges::lower_bound(launches, range.time.begin_ns, {}, &Launch::call_ns);
         at != launches.end() && at->call_ns < range.time.end_ns; ++at, ++visits) {
      if (is_step || at->tid == range.tid) busy.add(at->work);
    }
    busy.normalize();
    range.on_gpu = busy.hull();
    range.gpu_ms = static_cast<float>(busy.ms());
  };
  for (std::optional<Chosen>* chosen : {&index.triggering, &index.requested}) {
    if (*chosen) measure(*(*chosen)->series, (*chosen)->range);
  }
  for (auto& [key, series] : index.series) {
    for (Range& range : series.ranges) measure(series, range);
  }
}

}  // namespace contprof::explain
