#include "triggers/recent_past.h"

#include <algorithm>

#include "dump/frd/writer.h"
#include "dump/rank_status/stack_tracker.h"
#include "dump/ring_source.h"
#include "dump/routine_work.h"
#include "recorder/event_names.h"
#include "recorder/sources/python/python_source.h"

namespace contprof {
namespace {

// Deeper lines would split one evaluation into many places.
std::size_t hash_of_outer_lines(std::span<const Frame> stack) {
  constexpr int kLines = 6;
  if (stack.empty()) return 0;
  const auto distance = [](const Frame& frame) { return distance_from_user(frame.file); };
  const int nearest = distance(std::ranges::min(stack, {}, distance));
  std::size_t hash = index_of(routine_work_in(stack));
  int lines = 0;
  for (const Frame& frame : stack) {
    if (distance(frame) == nearest && ++lines <= kLines)
      hash = (hash * 31 + std::hash<std::string_view>()(frame.function)) * 31 + frame.line;
  }
  return hash;
}

// The sampler holds equal samples back, for up to 16 s.
void release_samples() { PythonSource::instance().release_held(now() + ticks_from_ms(100)); }

bool is_at_work(const Event& sample) {
  return (sample.flags & (kOnCpu | kWaitsForCpu)) != 0 ||
         sample.name.find("write") != sample.name.npos || sample.name.ends_with("sync");
}

}  // namespace

Pause read_pause(const RingView& view, std::uint32_t tid, Interval time) {
  release_samples();
  Snapshot snapshot(view, time.start, now());
  const Period period{snapshot.clock().ns(time.start), snapshot.clock().ns(time.end)};
  Pause pause;
  double sampled = 0;
  std::vector<Period> waits;
  snapshot.read(Lane::kOverview, [&](const Event& event) {
    const Period part = time_of(event).within(period);
    if (part.ns() <= 0) return;
    const bool is_of_group =
        event.category == Category::kCollective && event.name != "send" && event.name != "recv";
    if (is_of_group || event.category == Category::kGc) waits.push_back(part);
    if (event.tid != tid) return;
    pause.begins_epoch |= event.name == kLoaderStartName;
    if (event.category != Category::kSample) return;
    sampled += part.ms();
    pause.shares[hash_of_outer_lines(event.stack)] += part.ms();
    if (routine_work_in(event.stack) != RoutineWork::kNone) pause.routine_share += part.ms();
    if (is_at_work(event)) pause.working_share += part.ms();
  });
  std::ranges::sort(waits, {}, &Period::begin_ns);
  std::int64_t counted_to = period.begin_ns;
  for (const Period wait : waits) {
    pause.waited +=
        std::max<std::int64_t>(wait.end_ns - std::max(wait.begin_ns, counted_to), 0) / kTickNs;
    counted_to = std::max(counted_to, wait.end_ns);
  }
  if (sampled == 0) return pause;
  for (auto& [line, share] : pause.shares) share /= sampled;
  std::erase_if(pause.shares, [](const auto& one) { return one.second < 0.01; });
  pause.routine_share /= sampled;
  pause.working_share /= sampled;
  return pause;
}

std::string sample_overview(const RingView& view, Interval& time) {
  constexpr std::size_t kLargest = 1 << 20;
  release_samples();
  for (; time.length() > 0; time.start += (time.length() + 1) / 2) {
    Snapshot snapshot(view, time.start, now());
    RecordingInfo info = identity_of(view);
    info.end_ns = snapshot.clock().ns(now());
    StringOutput output;
    frd::Writer writer(output);
    writer.begin(info);
    writer.section(Section::kOverview);
    snapshot.read(Lane::kOverview, [&](const Event& event) {
      if (output.text.size() <= kLargest) writer.event(event);
    });
    writer.end(info);
    if (output.text.size() <= kLargest) return std::move(output.text);
  }
  return {};
}

}  // namespace contprof
