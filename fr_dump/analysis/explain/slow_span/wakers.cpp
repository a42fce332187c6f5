#include <algorithm>
#include <cmath>
#include <set>

#include "fr_dump/analysis/explain/slow_span/measures.h"
#include "fr_dump/analysis/explain/slow_span/stuck_threads.h"
#include "fr_dump/analysis/explain/slow_span/waits.h"

namespace contprof::explain {
namespace {

constexpr std::int64_t kTickNs = 12 * kMsNs;  // between samples, with some slack

bool waits_for_work(const Sample& sample) {
  if (sample.stack == nullptr || !sample.is_blocked()) return false;
  return sample.stack->awaits == Awaits::kWork || sample.stack->awaits == Awaits::kResult;
}

bool is_at_work(const Sample& sample) {
  return sample.stack != nullptr && sample.stack->is_users && !waits_for_work(sample) &&
         sample.stack->awaits != Awaits::kEvents && sample.stack->awaits != Awaits::kTurn;
}

// Whether what it did in most of the wait went on to the wait's end, and no further.
bool moved_on(const Thread& thread, Period wait) {
  std::set<const Stack*> before;
  const Period middle{wait.begin_ns + (wait.end_ns - wait.begin_ns) / 4, wait.end_ns - 3 * kTickNs};
  thread.samples.each(middle,
                      [&before](Period, const Sample& sample) { before.insert(sample.stack); });
  const Sample* last = thread.samples.at(wait.end_ns - 4 * kTickNs);
  if (last == nullptr || !is_at_work(*last)) return false;
  const Period after{wait.end_ns + kTickNs, wait.end_ns + 5 * kTickNs};
  double same_ms = 0;
  thread.samples.each(after, [&](Period part, const Sample& sample) {
    if (is_at_work(sample) && before.contains(sample.stack)) same_ms += part.ms();
  });
  return same_ms < after.ms() / 4;
}

std::string_view job_of(const Stack& stack) {
  return stack.own[std::min<std::size_t>(stack.in_pool ? 0 : 1, stack.own.size() - 1)].function;
}

// Nothing queues in a pool that has a free thread.
bool has_idle_sibling(const WindowData& window, std::uint32_t worker, Period wait) {
  return std::ranges::any_of(window.threads, [&](const auto& other) {
    double idle_ms = 0;
    other.second.samples.each(wait, [&idle_ms](Period part, const Sample& sample) {
      if (waits_for_work(sample) && sample.stack->in_pool) idle_ms += part.ms();
    });
    return idle_ms > wait.ms() / 3 && other.first != worker &&
           pool_name(window, other.first) == pool_name(window, worker);
  });
}

// What workers do while the healthy ranges last.
struct UsualWork {
  double ms = 0;
  double same_job_ms = 0;
  double same_line_ms = 0;
};

UsualWork usual_work(const SpanAnalysis& analysis, std::uint32_t worker, const Stack& compared) {
  UsualWork usual;
  for (const auto& [tid, thread] : analysis.window->threads) {
    const bool is_worker = tid == worker;
    for (const Range& healthy : analysis.subject.baseline) {
      thread.samples.each(healthy.time, [&](Period part, const Sample& sample) {
        if (!is_at_work(sample) || !(is_worker || sample.stack->in_pool)) return;
        usual.ms += part.ms();
        usual.same_job_ms += job_of(*sample.stack) == job_of(compared) ? part.ms() : 0;
        usual.same_line_ms += is_same_line(sample.stack->line(), compared.line()) ? part.ms() : 0;
      });
    }
  }
  return usual;
}

// The worker was at its usual line for longer: in one long job, or in many?
Served judge_usual_work(const SpanAnalysis& analysis, const Thread& worker, Period wait) {
  const auto ops_in = [&worker](Period time) {
    double count = 0;
    worker.ops.each(time, [&count](Period, const Named&) { ++count; });
    return count;
  };
  const double usual_ops =
      analysis.of_baseline([&](const Range& healthy) { return ops_in(healthy.time); });
  if (worker.ops.ms_within(wait) > wait.ms() / 2 && ops_in(wait) <= 2 * usual_ops + 2)
    return Served::kOwnJob;
  std::ptrdiff_t waiters = 0;
  for (const auto& [tid, other] : analysis.window->threads) {
    waiters += std::ranges::count_if(other.spans, [&](const Named& span) {
      return span.label->name == analysis.subject.name &&
             span.time.within(wait).ms() > wait.ms() / 2;
    });
  }
  if (waiters > 2) return Served::kOthers;
  double blocked_ms = 0;
  worker.samples.each(wait, [&blocked_ms](Period part, const Sample& sample) {
    blocked_ms += sample.is_blocked() ? part.ms() : 0;
  });
  return blocked_ms > wait.ms() / 2 ? Served::kProbablyOthers : Served::kProbablyOwnJob;
}

}  // namespace

IntervalSet long_waits(const Contribution& contribution) {
  IntervalSet waits = contribution.times;
  waits.normalize(kTickNs);
  double longest_ms = 0;
  for (const Period wait : waits.items) longest_ms = std::max(longest_ms, wait.ms());
  std::erase_if(waits.items, [longest_ms](Period wait) { return wait.ms() < longest_ms / 4; });
  return waits;
}

std::optional<Waker> find_waker(const WindowData& window, const IntervalSet& waits,
                                std::uint32_t waiter, bool for_result, const Stack* awaited) {
  if (waits.empty()) return std::nullopt;
  const Period wait = std::ranges::max(waits.items, {}, &Period::ns);
  const Sample* own = window.thread(waiter).samples.at(wait.end_ns - 2 * kTickNs);
  // A wait that is still going on has ended nothing.
  const bool has_ended = window.sampled.hull().end_ns >= wait.end_ns + 3 * kTickNs;
  std::optional<Waker> best;
  for (const auto& [tid, thread] : window.threads) {
    if (tid == waiter) continue;
    double working = 0;
    double on_cpu = 0;
    double on_network = 0;  // it may only be a client of the slow range
    thread.samples.each(wait, [&](Period part, const Sample& sample) {
      // Those that wait at the same place are victims too.
      if (!is_at_work(sample) || (own != nullptr && sample.stack == own->stack)) return;
      if (awaited != nullptr && awaited->uses_anyio && !sample.stack->uses_anyio) return;
      working += part.ms() / wait.ms();
      on_network += sample.stack->awaits == Awaits::kNetwork ? part.ms() / wait.ms() : 0;
      on_cpu += sample.is_blocked() ? 0 : part.ms() / wait.ms();
    });
    if (working < 0.6) continue;
    const bool takes_jobs = std::ranges::any_of(thread.samples.items, [](const Sample& sample) {
      return waits_for_work(sample) || (sample.stack != nullptr && sample.stack->in_pool);
    });
    const bool ends =
        has_ended ? moved_on(thread, wait)
                  : thread.samples.at(wait.end_ns - 4 * kTickNs) != nullptr &&
                        thread.samples.items.back().time.end_ns < window.sampled.hull().end_ns;
    if (!ends && !(takes_jobs && (for_result || !has_ended))) continue;
    const Waker waker{tid, takes_jobs,
                      working + on_cpu / 4 - on_network / 2 + (ends ? 1 : 0) +
                          (takes_jobs && for_result ? 0.5 : 0)};
    if (!best || waker.score > best->score) best = waker;
  }
  return best;
}

Served served_by(const SpanAnalysis& analysis, std::uint32_t worker, const IntervalSet& waits) {
  const WindowData& window = *analysis.window;
  const Thread& thread = window.thread(worker);
  const Period wait = waits.hull();
  std::map<const Stack*, double> stack_ms;
  thread.samples.each(wait, [&stack_ms](Period part, const Sample& sample) {
    if (is_at_work(sample)) stack_ms[sample.stack] += part.ms();
  });
  if (stack_ms.empty() || has_idle_sibling(window, worker, wait)) return Served::kOwnJob;
  const Stack& busiest = *longest_of(stack_ms);
  if (busiest.uses_anyio) return Served::kOwnJob;  // it starts a thread rather than let a job wait

  const auto job_span = std::ranges::find_if(thread.spans, [wait](const Named& span) {
    return span.time.within(wait).ms() > wait.ms() / 2 && span.time.ms() < 3 * wait.ms();
  });
  const auto is_inside = [wait](const Named& span) {
    return span.time.begin_ns >= wait.begin_ns && span.time.end_ns <= wait.end_ns;
  };
  if (job_span != thread.spans.end()) {
    // The last job to end is the one that was waited for.
    const auto follows = [&](const Named& span) {
      return span.time.begin_ns >= job_span->time.end_ns &&
             span.time.end_ns <= analysis.subject.slow.time.end_ns;
    };
    const bool is_anothers = job_span->time.begin_ns < analysis.subject.slow.time.begin_ns ||
                             std::ranges::any_of(thread.spans, follows);
    return is_anothers ? Served::kOthers : Served::kOwnJob;
  }
  if (std::ranges::count_if(thread.spans, is_inside) >= 3) return Served::kOthers;

  const UsualWork usual = usual_work(analysis, worker, busiest);
  // The healthy ranges next to the trouble may have seen a little of it.
  if (usual.same_job_ms < usual.ms / 4) return Served::kOthers;
  if (usual.same_line_ms <= usual.ms / 10) {
    const Period slow = analysis.subject.slow.time;
    const std::int64_t period_ns = std::llround(analysis.sample_period_ms() * 1e6);
    const Sample* earlier = thread.samples.at(slow.begin_ns - std::max(2 * kTickNs, period_ns));
    const bool was_at_it = earlier != nullptr && is_at_work(*earlier) &&
                           is_same_line(earlier->stack->line(), busiest.line());
    return was_at_it ? Served::kOthers : Served::kOwnJob;
  }
  const auto is_backlog = [wait](const auto& counter) {
    return counter.first.find("queue") != std::string::npos && highest(counter.second, wait) >= 2;
  };
  return std::ranges::any_of(window.counters, is_backlog)
             ? Served::kOthers
             : judge_usual_work(analysis, thread, wait);
}

}  // namespace contprof::explain
