#include "fr_dump/analysis/explain/slow_span/stuck_threads.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "fr_dump/analysis/explain/slow_span/measures.h"
#include "fr_dump/model/wording.h"

namespace contprof::explain {
namespace {

using Place = std::pair<std::string_view, std::string_view>;

Place place_of(const Stack& stack) { return {stack.line().function, stack.line().file}; }

bool waits_for_a_job(const Stack& stack) {
  // A pool's worker has only the library's frames while it is free.
  return stack.awaits == Awaits::kWork || stack.awaits == Awaits::kEvents ||
         (!stack.is_users && (stack.awaits == Awaits::kResult || stack.awaits == Awaits::kProcess));
}

std::optional<StuckThread> stay_of(const Thread& thread, const IntervalSet& waits,
                                   const IntervalSet& healthy) {
  std::map<Place, double> by_place;
  std::map<std::pair<Place, StackTable::Id>, double> by_stack;
  std::map<StackTable::Id, const Sample*> samples;
  for (const Period wait : waits.items) {
    thread.samples.each(wait, [&](Period part, const Sample& sample) {
      if (sample.stack == nullptr) return;
      by_place[place_of(*sample.stack)] += part.ms();
      by_stack[{place_of(*sample.stack), sample.stack->id}] += part.ms();
      samples[sample.stack->id] = &sample;
    });
  }
  if (by_stack.empty()) return std::nullopt;
  const Sample& sample = *samples[longest_of(by_stack).second];
  if (by_place[place_of(*sample.stack)] < 0.5 * waits.ms()) return std::nullopt;
  StuckThread stuck{.stack = sample.stack, .is_asleep = sample.call.ends_with("sleep")};
  for (const Period time : healthy.items) {
    thread.samples.each(time, [&](Period part, const Sample& usual) {
      if (usual.stack != nullptr && is_same_line(usual.stack->line(), sample.stack->line()))
        stuck.usual_share += part.ms() / healthy.ms();
    });
  }
  return stuck;
}

}  // namespace

std::string pool_name(const WindowData& window, std::uint32_t tid) {
  const std::string name = contprof::thread_name(window.info, tid);
  return name.substr(0, name.find_last_not_of("0123456789_- ") + 1);
}

double StuckThread::suspicion() const {
  if (pool_size != 0) return 2 - usual_share / 2;
  // A consumer that has run dry, and a periodic job, are where they always are.
  const double excused = stack->awaits_item                 ? 0.9
                         : is_asleep                        ? 0.5
                         : stack->awaits == Awaits::kResult ? 0.4
                                                            : 0.1;
  return (1 - usual_share - excused) * (stack->is_users ? 1 : 0.5);
}

std::vector<StuckThread> stuck_threads(const WindowData& window, const IntervalSet& waits,
                                       const IntervalSet& healthy,
                                       std::span<const std::uint32_t> but) {
  struct Pool {
    std::size_t size = 0;
    std::size_t busy = 0;
  };
  std::map<std::string, Pool> pools;
  std::vector<StuckThread> found;
  for (const auto& [tid, thread] : window.threads) {
    std::optional<StuckThread> stuck = stay_of(thread, waits, healthy);
    if (!stuck) continue;
    const bool is_free = waits_for_a_job(*stuck->stack);
    if (stuck->stack->in_pool) {
      Pool& pool = pools[pool_name(window, tid)];
      ++pool.size;
      pool.busy += is_free ? 0 : 1;
    }
    if (is_free || std::ranges::count(but, tid) != 0) continue;
    stuck->tid = tid;
    const auto same = std::ranges::find_if(found, [&stuck](const StuckThread& other) {
      return is_same_line(other.stack->line(), stuck->stack->line());
    });
    same != found.end() ? static_cast<void>(++same->alike) : found.push_back(*stuck);
  }
  for (StuckThread& stuck : found) {
    const Pool pool = stuck.stack->in_pool ? pools[pool_name(window, stuck.tid)] : Pool();
    if (pool.busy == pool.size) stuck.pool_size = pool.size;
  }
  std::erase_if(found, [](const StuckThread& stuck) { return stuck.suspicion() <= 0; });
  std::ranges::stable_sort(found, std::greater(), [](const StuckThread& stuck) {
    return std::pair(std::round(10 * stuck.suspicion()), stuck.alike);
  });
  return found;
}

std::string stuck_name(const WindowData& window, const StuckThread& thread) {
  if (thread.pool_size != 0) {
    return fmt::format("{} of the {} in the full pool \"{}\"", thread.alike,
                       counted(thread.pool_size, "thread"),
                       short_text(pool_name(window, thread.tid)));
  }
  if (thread.stack->in_pool && thread.alike > 1) {
    return fmt::format("{} threads of the pool \"{}\"", thread.alike,
                       short_text(pool_name(window, thread.tid)));
  }
  const std::string name = "thread " + window.thread_name(thread.tid);
  return thread.alike == 1 ? name : fmt::format("{} and {} more", name, thread.alike - 1);
}

}  // namespace contprof::explain
