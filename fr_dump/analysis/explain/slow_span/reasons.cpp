// These say why the same work took longer, and where a framework did something else than usual.
#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "dump/rank_status/stack_tracker.h"
#include "fr_dump/analysis/explain/slow_span/measures.h"
#include "fr_dump/analysis/explain/slow_span/phrases.h"
#include "recorder/event_names.h"

namespace contprof::explain {
namespace {

void give_reason(Finding& finding, const std::string& reason, std::string_view advice) {
  finding.summary += "; " + reason;
  finding.advice = advice;
}

bool is_thread_pool_library(std::string_view library) {
  constexpr std::array kParts{"omp", "blas", "mkl", "tbb"};
  return std::ranges::any_of(kParts,
                             [library](auto part) { return library.find(part) != library.npos; });
}

bool blame_threads(const SpanAnalysis& analysis, Finding& finding) {
  const WindowData& window = *analysis.window;
  const Thread& own = window.thread(analysis.subject.slow.tid);
  const auto is_in_pool = [](const auto& one) {
    const Thread& thread = one.second;
    if (thread.captures.empty() || !thread.samples.empty()) return false;
    return thread.captures.back().library.empty() ||
           is_thread_pool_library(thread.captures.back().library);
  };
  const auto threads = 1 + std::ranges::count_if(window.threads, is_in_pool);
  const double cpus = own.captures.empty() ? 0 : own.captures.back().cpus;
  // NumPy and torch each have a pool of the machine's size, which is in order.
  if (cpus < 1 || static_cast<double>(threads) < 3 * cpus) return false;
  give_reason(finding,
              fmt::format("{} threads of OpenMP or BLAS share {:g} CPU{}", threads, cpus,
                          cpus == 1 ? "" : "s"),
              "set OMP_NUM_THREADS or torch.set_num_threads() to the CPUs that the process has");
  return true;
}

// A program that always has some denormal numbers is not slow because of them now.
bool blame_denormals(const SpanAnalysis& analysis, Finding& finding) {
  const auto counter = analysis.window->counters.find(kDenormalsName);
  if (counter == analysis.window->counters.end()) return false;
  const Period slow = analysis.subject.slow.time;
  const std::vector<Reading>& readings = counter->second;
  const double before = readings.front().time_ns < slow.begin_ns
                            ? highest(readings, {slow.begin_ns, slow.begin_ns})
                            : 0;
  const double during = highest(readings, {slow.begin_ns, slow.end_ns + 150 * kMsNs}) - before;
  const double earlier_slow = 8 * during * static_cast<double>(analysis.subject.slow_too);
  if (during < 1 ||
      before - earlier_slow > static_cast<double>(analysis.subject.baseline_count) / 4)
    return false;
  give_reason(finding, "it computed with denormal numbers, unlike the others",
              "call torch.set_flush_denormal(True), or look for weights or inputs near 1e-38");
  return true;
}

// A fault takes at least a microsecond or so.
bool blame_page_faults(const SpanAnalysis& analysis, const Contribution& contribution,
                       Finding& finding) {
  constexpr double kFaultsPerMs = 100;
  const double faults = rise_of(analysis, "minor_faults");
  if (faults < std::max(2000.0, kFaultsPerMs * contribution.ms)) return false;
  give_reason(finding,
              fmt::format("meanwhile it had {:.0f} page faults, from touching new memory", faults),
              "reuse its buffers, or have the allocator keep freed memory, as jemalloc does");
  return true;
}

void blame_throttling(const SpanAnalysis& analysis, Finding& finding) {
  const Range& slow = analysis.subject.slow;
  for (const auto& counter : analysis.window->counters) {
    const auto& name = counter.first;
    const std::vector<Reading>& readings = counter.second;
    const bool is_reason = name.starts_with("GPU ") &&
                           name.find(" throttled: ") != std::string::npos &&
                           !name.ends_with("idle");
    if (!is_reason || highest(readings, slow.is_gpu_bound() ? slow.on_gpu : slow.time) == 0)
      continue;
    if (analysis.of_baseline(
            [&](const Range& healthy) { return highest(readings, healthy.time); }) > 0.5)
      continue;
    return give_reason(finding, "meanwhile " + short_text(name),
                       "look at the host: the GPU's cooling and power");
  }
}

// Under a framework the user's only line is the same whatever goes on.
void name_differing_frame(const SpanAnalysis& analysis, const Contribution& contribution,
                          Finding& finding) {
  const WindowData& window = *analysis.window;
  const Stack* at = contribution.blame.at;
  if (at == nullptr || contribution.path.empty() || contribution.blame.tid != 0 || at->imports)
    return;
  std::set<const Stack*> usual_stacks;
  for (const Range& healthy : analysis.subject.baseline) {
    window.thread(healthy.tid).samples.each(healthy.time, [&](Period, const Sample& sample) {
      if (sample.stack != nullptr) usual_stacks.insert(sample.stack);
    });
  }
  std::set<std::pair<std::string_view, std::string_view>> usual;
  bool is_usual_line = false;
  const Frame& line = contribution.path.back();
  for (const Stack* stack : usual_stacks) {
    is_usual_line |= is_same_line(stack->line(), line);
    for (const Frame& frame : window.stacks.frames_of(*stack))
      usual.emplace(frame.function, frame.file);
  }
  if (!is_usual_line) return;
  const std::vector<Frame> frames = window.stacks.frames_of(*at);
  const auto differs = std::ranges::find_if(frames, [&usual](const Frame& frame) {
    return !usual.contains({frame.function, frame.file});
  });
  if (differs != frames.end() && distance_from_user(differs->file) == 1)
    finding.summary += ", under " + place_text(line_of(*differs));
}

}  // namespace

void add_reasons(const SpanAnalysis& analysis, const Contribution& contribution, Finding& finding) {
  const Cause cause = contribution.blame.cause;
  name_differing_frame(analysis, contribution, finding);
  if (cause == Cause::kGpu || cause == Cause::kGpuSync) return blame_throttling(analysis, finding);
  // The rest is told from one range's counters.
  if (!analysis.subject.group.empty()) return;
  const bool is_native = cause == Cause::kOp || cause == Cause::kPython;
  const bool is_more =
      cause == Cause::kOp && contribution.blame.label != nullptr &&
      change_of(analysis, contribution, contribution.blame.label->name) == OpChange::kMore;
  const bool may_be_pool =
      cause == Cause::kCpuStarved ? !contribution.blame.is_stop : is_native && !is_more;
  if (may_be_pool && blame_threads(analysis, finding)) return;
  if (!is_native || is_more || blame_denormals(analysis, finding)) return;
  blame_page_faults(analysis, contribution, finding);
}

}  // namespace contprof::explain
