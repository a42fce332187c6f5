#include "fr_dump/analysis/explain/common/routine.h"

#include "dump/routine_work.h"
#include "recorder/pace/phases.h"

namespace contprof::explain {

std::string_view routine_work_during(Recording& process, Period time) {
  constexpr std::array<std::string_view, 3> kWords{"", "evaluating", "saving a checkpoint"};
  std::array<double, kWords.size()> in_phase_ms{};
  std::array<double, kWords.size()> sampled_ms{};
  const std::uint32_t pid = process.info().pid;
  scan(process, kNoTime, [&](const Event& event) {
    const double ms = time_of(event).within(time).ms();
    if (ms <= 0) return;
    if (event.category == Category::kSample && event.tid == pid)
      sampled_ms[index_of(routine_work_in(event.stack))] += ms;
    if (!pace::is_phase(event.category, event.args)) return;
    if (event.name == "evaluation") in_phase_ms[index_of(RoutineWork::kEvaluation)] += ms;
    if (event.name == "checkpoint") in_phase_ms[index_of(RoutineWork::kCheckpoint)] += ms;
  });
  for (std::size_t work = 1; work < kWords.size(); ++work) {
    if (std::max(in_phase_ms[work], sampled_ms[work]) > time.ms() / 2) return kWords[work];
  }
  return {};
}

}  // namespace contprof::explain
