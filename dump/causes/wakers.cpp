#include "dump/causes/wakers.h"

#include <algorithm>
#include <set>

#include "dump/causes/evidence.h"

namespace contprof::causes {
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
    if (is_at_work(sample) && before.contains(sample.stack)) same_ms += ms_of(part);
  });
  return same_ms < ms_of(after) / 4;
}

std::string_view job_of(const Stack& stack) {
  return stack.own[std::min<std::size_t>(stack.in_pool ? 0 : 1, stack.own.size() - 1)].function;
}

}  // namespace

Times long_waits(const Share& share) {
  Times waits = share.times;
  waits.join(kTickNs);
  double longest_ms = 0;
  for (const Stretch& wait : waits.items) longest_ms = std::max(longest_ms, ms_of(wait.time));
  std::erase_if(waits.items,
                [longest_ms](const Stretch& wait) { return ms_of(wait.time) < longest_ms / 4; });
  return waits;
}

std::optional<Waker> find_waker(const Scene& scene, const Times& waits, std::uint32_t waiter,
                                bool for_result) {
  if (waits.items.empty()) return std::nullopt;
  const Period wait =
      std::ranges::max(waits.items, {}, [](const Stretch& one) { return ms_of(one.time); }).time;
  const Sample* own = scene.thread(waiter).samples.at(wait.end_ns - 2 * kTickNs);
  // A wait that is still going on has ended nothing.
  const bool has_ended = scene.sampled.whole().end_ns >= wait.end_ns + 3 * kTickNs;
  std::optional<Waker> best;
  for (const auto& [tid, thread] : scene.threads) {
    if (tid == waiter) continue;
    double working = 0;
    double on_cpu = 0;
    thread.samples.each(wait, [&](Period part, const Sample& sample) {
      // Those that wait at the same place are victims too.
      if (!is_at_work(sample) || (own != nullptr && sample.stack == own->stack)) return;
      working += ms_of(part) / ms_of(wait);
      on_cpu += sample.is_blocked() ? 0 : ms_of(part) / ms_of(wait);
    });
    if (working < 0.6) continue;
    const bool takes_jobs = std::ranges::any_of(thread.samples.items, [](const Sample& sample) {
      return waits_for_work(sample) || (sample.stack != nullptr && sample.stack->in_pool);
    });
    const bool ends =
        has_ended ? moved_on(thread, wait)
                  : thread.samples.at(wait.end_ns - 4 * kTickNs) != nullptr &&
                        thread.samples.items.back().time.end_ns < scene.sampled.whole().end_ns;
    if (!ends && !(takes_jobs && (for_result || !has_ended))) continue;
    const Waker waker{tid, takes_jobs,
                      working + on_cpu / 4 + (ends ? 1 : 0) + (takes_jobs && for_result ? 0.5 : 0)};
    if (!best || waker.score > best->score) best = waker;
  }
  return best;
}

bool served_others(const Examination& found, std::uint32_t worker, const Times& waits) {
  const Scene& scene = *found.scene;
  const Range& slow = found.subject.slow;
  const Thread& thread = scene.thread(worker);
  const Period wait = waits.whole();
  std::map<std::string_view, double> job_ms;
  std::map<const Stack*, double> stack_ms;
  thread.samples.each(wait, [&](Period part, const Sample& sample) {
    if (!is_at_work(sample)) return;
    job_ms[job_of(*sample.stack)] += ms_of(part);
    stack_ms[sample.stack] += ms_of(part);
  });
  if (job_ms.empty()) return false;
  const auto by_ms = [](const auto& one) { return one.second; };
  const std::string_view job = std::ranges::max_element(job_ms, {}, by_ms)->first;
  const Frame& function = std::ranges::max_element(stack_ms, {}, by_ms)->first->line();

  double usual_ms = 0;  // that workers spend in the peers' time
  double usual_job_ms = 0;
  double usual_function_ms = 0;
  for (const Range& peer : found.subject.peers) {
    for (const auto& [tid, other] : scene.threads) {
      other.samples.each(peer.time, [&, &tid = tid](Period part, const Sample& sample) {
        if (!is_at_work(sample) || (tid != worker && !sample.stack->in_pool)) return;
        usual_ms += ms_of(part);
        usual_job_ms += job_of(*sample.stack) == job ? ms_of(part) : 0;
        usual_function_ms += is_same_function(sample.stack->line(), function) ? ms_of(part) : 0;
      });
    }
  }
  // The peers next to the trouble may have seen a little of it.
  if (usual_job_ms < usual_ms / 4) return true;

  const auto count_spans = [](const Thread& of, auto counts) {
    return std::ranges::count_if(of.spans, counts);
  };
  const auto is_short_job = [wait](const Named& span) {
    return span.time.begin_ns >= wait.begin_ns && span.time.end_ns <= wait.end_ns;
  };
  const auto is_long = [wait](const Named& span) {
    return ms_of(common(span.time, wait)) > ms_of(wait) / 2;
  };
  if (count_spans(thread, is_short_job) >= 3 && count_spans(thread, is_long) == 0) return true;

  const std::int64_t earlier_ns = slow.time.begin_ns - 2 * kTickNs;
  const Sample* earlier = thread.samples.at(earlier_ns);
  const bool was_at_it = earlier != nullptr && is_at_work(*earlier) &&
                         is_same_function(earlier->stack->line(), function);
  if (usual_function_ms < usual_ms / 10) return was_at_it;

  // It did the usual thing for longer: one long job, or many?
  const auto is_backlog = [wait](const auto& counter) {
    return counter.first.find("queue") != std::string::npos && highest(counter.second, wait) >= 2;
  };
  std::ptrdiff_t waiting_too = -1;
  for (const auto& [tid, other] : scene.threads) {
    waiting_too += count_spans(other, [&](const Named& span) {
      return span.label->name == found.subject.name && is_long(span);
    });
  }
  const bool was_for_last_range =
      count_spans(scene.thread(slow.tid), [&](const Named& span) {
        return span.label->name == found.subject.name &&
               span.time.meets({earlier_ns - kTickNs, earlier_ns + kTickNs});
      }) != 0;
  // A worker in one long wait takes next to no CPU time. One that goes from job to job does.
  constexpr double kManyWakingsMs = 0.8;
  double cpu_ms = 0;
  thread.usage.each(wait, [&cpu_ms](Period part, const Usage& usage) {
    cpu_ms += usage.cpu_ms * ms_of(part) / ms_of(usage.time);
  });
  bool kept_waking = cpu_ms >= kManyWakingsMs && count_spans(thread, is_long) == 0;
  const Period middle{wait.begin_ns + 3 * kTickNs, wait.end_ns - 3 * kTickNs};
  kept_waking = kept_waking && cpu_ms < ms_of(wait) / 10 &&
                thread.usage.ms_within(middle) > 0.9 * ms_of(middle);
  return kept_waking || std::ranges::any_of(scene.counters, is_backlog) || waiting_too >= 2 ||
         (was_at_it && !was_for_last_range);
}

}  // namespace contprof::causes
