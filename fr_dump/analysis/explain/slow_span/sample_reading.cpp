#include "fr_dump/analysis/explain/slow_span/sample_reading.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

namespace contprof::explain {
namespace {

constexpr std::int64_t kLongTurnNs = 35 * kMsNs;

// The user's outermost frame may be the one that runs the loop, so it tells nothing.
bool may_be_one_callback(const Stack* a, const Stack* b) {
  if (a == nullptr || b == nullptr || is_same_function(a->line(), b->line())) return true;
  if (a->imports && b->imports) return true;
  if (!a->is_users || !b->is_users) return false;
  const std::size_t depth = std::min({a->own.size(), b->own.size(), std::size_t{2}}) - 1;
  return is_same_function(a->own[depth], b->own[depth]) &&
         (depth != 0 || a->own.front().function != "<module>");
}

struct GilTime {
  double with_ms = 0;
  double without_ms = 0;
  const Stack* stack = nullptr;

  void add(Period time, const Sample& sample) {
    (sample.has(kHoldsGil) ? with_ms : without_ms) += time.ms();
    stack = sample.stack;
  }
  // Small ops spend most of their time being called.
  bool is_like_ops() const { return without_ms > 0 && without_ms >= with_ms / 6; }
};

auto line_key(const Stack& stack) {
  const Frame& at = stack.line();
  return std::tuple(at.function, at.file, at.line);
}

// A line that usually leads to ops can also lead to a long stay in some library's Python.
const Stack* python_loop_in(const WindowData& window, const Range& range) {
  std::map<std::pair<std::string_view, std::string_view>, GilTime> by_function;
  double running_ms = 0;
  window.thread(range.tid).samples.each(range.time, [&](Period part, const Sample& sample) {
    if (!sample.has(kOnCpu) || sample.stack == nullptr) return;
    const Frame& at = sample.stack->innermost;
    by_function[{at.function, at.file}].add(part, sample);
    running_ms += part.ms();
  });
  GilTime most;
  for (const auto& [function, time] : by_function) {
    if (time.with_ms > most.with_ms) most = time;
  }
  const double least_ms =
      std::max({60.0, 3.5 * window.sample_period_ms(range.tid, range.time), running_ms / 3});
  return most.with_ms >= least_ms && !most.is_like_ops() ? most.stack : nullptr;
}

}  // namespace

double sampling_period_ms(const WindowData& window) {
  constexpr double kUsualPeriodMs = 10;
  std::vector<double> periods{kUsualPeriodMs};
  for (const auto& [tid, thread] : window.threads) {
    for (const Sample& sample : thread.samples.items) {
      if (sample.count != 0)
        periods.push_back(sample.time.ms() / static_cast<double>(sample.count));
    }
  }
  std::sort(periods.begin(), periods.end());
  return std::max(kUsualPeriodMs, periods[periods.size() / 4]);
}

// A blocked thread's run goes on through a stop of the whole process, with too few samples for its
// length. If that is most of the run, it becomes the hole that a running thread would have.
void note_sampled_time(WindowData& window, Sample& sample) {
  const double seen_ms = static_cast<double>(sample.count) * window.period_ms;
  const bool has_stop =
      window.has_samples && sample.is_blocked() && sample.time.ms() - seen_ms >= to_ms(kStopNs);
  if (has_stop && seen_ms > sample.time.ms() / 2) return;
  if (has_stop) sample.time.end_ns = sample.time.begin_ns + std::llround(seen_ms * 1e6);
  window.sampled.add(sample.time);
}

bool is_stop(const WindowData& window, const Thread& thread, Period hole) {
  if (!window.has_samples) return false;
  const auto next = window.sampled.after(hole.begin_ns);
  if (next == window.sampled.items.begin() || next == window.sampled.items.end()) return false;
  const Period whole{std::prev(next)->end_ns, next->begin_ns};
  if (whole.ns() < kStopNs || !whole.contains(hole)) return false;
  double ran_ms = 0;
  thread.usage.each(whole, [&ran_ms](Period part, const Usage& usage) {
    // What it ran may all have been outside the hole.
    ran_ms += std::max(0.0, usage.cpu_ms - (usage.time.ms() - part.ms()));
  });
  const auto is_pause = [whole](const Named& gap) {
    return gap.time.meets(whole) && gap.label->detail == kPauseReason;
  };
  return ran_ms < whole.ms() / 2 && std::ranges::none_of(window.gaps, is_pause);
}

const Sample* sample_for(const Thread& thread, Period hole) {
  // If its usage was read, it was watched, and the sampler was only late.
  const bool is_watched = thread.usage.ms_within(hole) > hole.ms() / 2;
  const std::int64_t reach_ns = is_watched ? 6 * kStopNs : kStopNs;
  const std::vector<Sample>& samples = thread.samples.items;
  const auto next = thread.samples.after(hole.begin_ns);
  if (next != samples.end() && next->time.begin_ns - hole.begin_ns < reach_ns) return &*next;
  if (next == samples.begin() || hole.end_ns - std::prev(next)->time.end_ns >= reach_ns)
    return nullptr;
  return &*std::prev(next);
}

double CpuWaits::share_of(const Usage& usage, const Sample* sample) {
  if (&usage != last_usage_) {
    last_usage_ = &usage;
    blocked_ms_ = 0;
    thread_.samples.each(usage.time, [this](Period part, const Sample& one) {
      blocked_ms_ += one.is_blocked() ? part.ms() : 0;
    });
  }
  const double runnable_ms = std::max(usage.time.ms() - blocked_ms_, 1e-6);
  const double of_runnable = std::min(
      usage.run_queue_ms / std::max(runnable_ms, usage.run_queue_ms + usage.cpu_ms + 1e-6), 1.0);
  if (sample == nullptr || !sample->is_blocked()) return of_runnable;
  return std::clamp((usage.run_queue_ms - of_runnable * runnable_ms) / std::max(blocked_ms_, 1e-6),
                    0.0, 1.0);
}

IntervalMap<Turn> long_turns(const WindowData& window, std::uint32_t tid, Period time) {
  // A busy loop is met in some callback by any one sample, and often by two.
  constexpr double kFewestSamples = 2.5;
  const std::int64_t reach_ns = std::max<std::int64_t>(
      kLongTurnNs, std::llround(kFewestSamples * window.sample_period_ms(tid, time) * 1e6));
  IntervalMap<Turn> turns;
  const Sample* last = nullptr;
  window.thread(tid).samples.each(time.widened(reach_ns), [&](Period part, const Sample& sample) {
    const bool waits_for_gil = sample.has(kWaitsForGil);
    if (!waits_for_gil && sample.stack != nullptr && sample.stack->awaits == Awaits::kEvents) {
      last = nullptr;
      return;
    }
    if (last != nullptr && part.begin_ns - last->time.end_ns < kStopNs &&
        may_be_one_callback(last->stack, sample.stack)) {
      turns.items.back().time.end_ns = part.end_ns;
      turns.items.back().waits_for_gil |=
          waits_for_gil && part.ms() > turns.items.back().time.ms() / 4;
    } else {
      turns.items.push_back({part, waits_for_gil});
    }
    turns.items.back().samples += part.ms() / window.period_of(sample);
    last = &sample;
  });
  std::erase_if(turns.items, [](const Turn& turn) {
    return turn.time.ns() < kLongTurnNs || turn.samples < kFewestSamples;
  });
  return turns;
}

std::set<const Stack*> stacks_like_ops(const WindowData& window) {
  std::set<const Stack*> stacks;
  if (!window.is_on("torch")) return stacks;
  std::map<std::tuple<std::string_view, std::string_view, std::uint32_t>, GilTime> by_line;
  for (const auto& [tid, thread] : window.threads) {
    for (const Sample& sample : thread.samples.items) {
      if (sample.stack == nullptr) continue;
      stacks.insert(sample.stack);
      if (sample.has(kOnCpu)) by_line[line_key(*sample.stack)].add(sample.time, sample);
    }
  }
  std::erase_if(stacks, [&by_line](const Stack* stack) {
    return !stack->in_torch && !by_line[line_key(*stack)].is_like_ops();
  });
  return stacks;
}

OpGuess::OpGuess(const WindowData& window, const Range& range) : window_(window) {
  if (!window.has_detail) unseen_.add(range.time);
  const IntervalMap<Named>& ops = window.thread(range.tid).ops;
  // An op that began in a gap goes on unseen after it.
  window.op_gaps.each(range.time, [&](Period part, Period) {
    const auto next = ops.after(part.end_ns);
    const std::int64_t seen_ns = next != ops.items.end() ? next->time.begin_ns : range.time.end_ns;
    unseen_.add({part.begin_ns, std::max(part.end_ns, seen_ns)});
  });
  unseen_.normalize();
  if (!unseen_.empty()) python_loop_ = python_loop_in(window, range);
}

bool OpGuess::runs_ops(const Stack* stack) const {
  return window_.like_ops.contains(stack) &&
         (python_loop_ == nullptr || !is_same_function(stack->innermost, python_loop_->innermost));
}

}  // namespace contprof::explain
