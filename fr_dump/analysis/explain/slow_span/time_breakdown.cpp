// Each function takes what it can explain out of a period, and hands the rest to the next. Events
// with exact times go before samples, which are right only on average.
#include "fr_dump/analysis/explain/slow_span/time_breakdown.h"

#include <algorithm>
#include <cmath>

#include "fr_dump/analysis/explain/slow_span/sample_reading.h"

namespace contprof::explain {
namespace {

class Attributor {
 public:
  Attributor(const WindowData& window, const Range& range, double weight, TimeBreakdown& breakdown)
      : window_(window),
        range_(range),
        thread_(window.thread(range.tid)),
        weight_(weight),
        breakdown_(breakdown),
        cpu_waits_(thread_),
        guess_(window, range),
        period_ns_(std::llround(window.sample_period_ms(range.tid, range.time) * 1e6)) {
    for (const auto& [tid, other] : window.threads) {
      if (other.runs_backward && tid != range.tid &&
          other.samples.ms_within(range.time) < range.ms() / 2)
        autograd_ = &other;
    }
    const auto task = window.tasks.find(range.number);
    if (range.number != 0 && task != window.tasks.end() && task->second.meets(range.time))
      task_ = &task->second;
    if (task_ != nullptr) turns_ = long_turns(window, range.tid, range.time);
  }

  void attribute_all() {
    if (range_.is_gpu_bound()) return by_kernels();
    Period time = range_.time;
    const Period queued = time.within(
        {time.begin_ns, time.begin_ns + std::llround(std::min(range_.queue_ms, 1e9F) * 1e6)});
    add(queued, {.cause = Cause::kQueue});
    time.begin_ns = queued.end_ns;
    if (task_ == nullptr) return by_runtime(time);
    task_->split(
        time, [this](Period part, const Sample& state) { by_task(part, state); },
        [this](Period part) {
          // A task is watched only once its span has lasted a while.
          const auto next = task_->after(part.begin_ns);
          by_task(part, next != task_->items.end() ? *next : task_->items.back());
        });
  }

 private:
  void add(Period time, Blame blame, double share = 1) {
    if (time.end_ns <= time.begin_ns || share <= 0) return;
    if (held_up_ != nullptr && blame.cause != Cause::kGc && blame.cause != Cause::kGil &&
        blame.cause != Cause::kCompile && !blame.is_stop) {
      blame = {.cause = Cause::kEventLoop, .at = blame.at, .via = held_up_->stack};
    }
    Bucket& bucket = breakdown_.try_emplace(blame, Bucket{.times = {}, .order = breakdown_.size()})
                         .first->second;
    bucket.ms += time.ms() * share * weight_;
    auto& times = bucket.times.items;
    if (!times.empty() && std::abs(time.begin_ns - times.back().end_ns) <= kMsNs) {
      times.back().end_ns = std::max(times.back().end_ns, time.end_ns);
    } else {
      times.push_back(time);
    }
  }

  // Work on several streams overlaps, so it is scaled to the time for which the GPU was busy.
  void by_kernels() {
    double all_ms = 0;
    for (const Named& work : window_.gpu_work)
      all_ms += range_.on_gpu.contains(work.time) ? work.time.ms() : 0;
    if (all_ms == 0)
      return add(range_.on_gpu, {.cause = Cause::kGpu}, range_.ms() / range_.on_gpu.ms());
    for (const Named& work : window_.gpu_work) {
      if (!range_.on_gpu.contains(work.time)) continue;
      add(work.time, {.cause = cause_of_kernel(*work.label), .label = work.label},
          range_.ms() / all_ms);
    }
  }

  void by_task(Period time, const Sample& state) {
    if (state.has(kOnCpu)) return by_runtime(time);
    const bool takes_turn = state.stack != nullptr && state.stack->awaits == Awaits::kTurn;
    const Blame awaiting{
        .cause = takes_turn ? Cause::kQueue : Cause::kBlocked, .at = state.stack, .is_await = true};
    const auto await = [&](Period part) { add(part, awaiting); };
    if (takes_turn) return await(time);
    const bool awaits_thread = state.stack != nullptr && state.stack->awaits == Awaits::kResult;
    turns_.split(
        time,
        [&](Period part, const Turn& turn) {
          // The thread that holds the GIL may be doing this task's own job.
          if (awaits_thread && turn.waits_for_gil) return await(part);
          held_up_ = &state;
          by_runtime(part);
          held_up_ = nullptr;
        },
        [&](Period part) {
          window_.sampled.split(
              part, [&](Period seen, Period) { await(seen); },
              [&](Period hole) { is_stop(window_, thread_, hole) ? add_stop(hole) : await(hole); });
        });
  }

  void by_runtime(Period time) {
    thread_.collections.split(
        time,
        [this](Period part, const Named& gc) {
          add(part, {.cause = Cause::kGc, .at = thread_.stack_during(gc), .label = gc.label});
        },
        [this](Period rest) {
          thread_.compilations.split(
              rest,
              [this](Period part, const Named& compilation) {
                add(part, {.cause = Cause::kCompile,
                           .at = thread_.stack_during(compilation),
                           .label = compilation.label});
              },
              [this](Period part) { by_samples(part); });
        });
  }

  void add_stop(Period hole) {
    const auto next = thread_.samples.after(hole.begin_ns);
    const Stack* before = next != thread_.samples.items.begin() ? std::prev(next)->stack : nullptr;
    add(hole, {.cause = Cause::kCpuStarved, .at = before, .is_stop = true});
  }

  void by_samples(Period time) {
    thread_.samples.split(
        time,
        [this](Period part, const Sample& sample) {
          const std::int64_t from_ns =
              std::clamp(sample.uncertain_until(), part.begin_ns, part.end_ns);
          if (part.begin_ns < from_ns) by_matching_samples({part.begin_ns, from_ns}, sample);
          if (from_ns < part.end_ns) by_state({from_ns, part.end_ns}, &sample);
        },
        [this](Period hole) {
          is_stop(window_, thread_, hole) ? add_stop(hole)
                                          : by_state(hole, sample_for(thread_, hole));
        });
  }

  void by_matching_samples(Period time, const Sample& own) {
    const auto match = [&](Period part, auto&&...) {
      by_state(part, thread_.matcher.at(part.begin_ns, own));
    };
    thread_.loads.split(time, match, [&](Period rest) { thread_.ops.split(rest, match, match); });
  }

  void by_state(Period time, const Sample* sample) {
    if (sample != nullptr && sample->has(kWaitsForGil)) return by_gil_holder(time, *sample);
    const auto starved_by = [&](Period part, double share) {
      add(part, {.cause = Cause::kCpuStarved, .at = sample != nullptr ? sample->stack : nullptr},
          share);
      share_ = 1 - share;
      by_activity(part, sample);
    };
    thread_.usage.split(
        time,
        [&](Period part, const Usage& usage) {
          starved_by(part, cpu_waits_.share_of(usage, sample));
        },
        [&](Period part) { starved_by(part, 0); });
  }

  void by_gil_holder(Period time, const Sample& waiter) {
    window_.gil_holders.split(
        time,
        [&](Period part, const Sample& held) {
          const Thread& holder = window_.thread(held.tid);
          holder.collections.split(
              part,
              [&](Period collecting, const Named& gc) {
                add(collecting,
                    {Cause::kGc, holder.stack_during(gc), held.tid, waiter.stack, gc.label});
              },
              [&](Period rest) {
                add(rest, {Cause::kGil, held.stack, held.tid, waiter.stack});
              });
        },
        [&](Period part) { add(part, {.cause = Cause::kGil, .via = waiter.stack}); });
  }

  void by_activity(Period time, const Sample* sample) {
    const Stack* stack = sample != nullptr ? sample->stack : nullptr;
    if (stack != nullptr && stack->compiles) return add(time, {Cause::kCompile, stack}, share_);
    const auto load = [&](Period part) { add(part, {Cause::kDataLoader, stack}, share_); };
    if (stack != nullptr && stack->loads_data && !stack->is_loader_worker) return load(time);
    thread_.loads.split(
        time, [&](Period part, const Named&) { load(part); },
        [&](Period rest) { by_ops(thread_, rest, sample); });
  }

  void by_ops(const Thread& thread, Period time, const Sample* sample) {
    const Stack* stack = sample != nullptr ? sample->stack : nullptr;
    const bool is_blocked = sample != nullptr && sample->is_blocked();
    const auto in_op = [&](Period part, const Named& op) {
      if (stack != nullptr && stack->called_back && (is_blocked || sample->has(kHoldsGil))) {
        return add(part,
                   {.cause = is_blocked ? Cause::kBlocked : Cause::kPython,
                    .at = stack,
                    .label = op.label},
                   share_);
      }
      const bool is_long = op.time.ms() > 20;
      const Blame blame{
          .cause = Cause::kOp, .at = is_long ? thread_.stack_during(op) : stack, .label = op.label};
      if (sample == nullptr ? is_of_ranks(*op.label) : is_blocked) return by_calls(part, blame);
      add(part, blame, share_);
    };
    const auto outside_ops = [&](Period part) {
      if (const Named* next = thread.op_at(part.begin_ns)) return in_op(part, *next);
      const bool waits_for_autograd = stack == nullptr || stack->awaits == Awaits::kBackward;
      if (autograd_ != nullptr && &thread != autograd_ && waits_for_autograd)
        return by_ops(*autograd_, part, sample);
      by_code(part, sample);
    };
    thread.cuda_waits.split(
        time,
        [&](Period part, const Named& call) {
          add(part, {.cause = Cause::kGpuSync, .at = stack, .label = call.label}, share_);
        },
        [&](Period rest) { thread.ops.split(rest, in_op, outside_ops); });
  }

  static bool is_of_ranks(const Label& op) { return op.name.starts_with("c10d::"); }

  void by_calls(Period time, const Blame& otherwise) {
    window_.in_calls.split(
        time,
        [&](Period part, Period) {
          add(part, {Cause::kCollective, otherwise.at}, share_);
        },
        [&](Period part) { add(part, otherwise, share_); });
  }

  void by_code(Period time, const Sample* sample) {
    if (sample == nullptr) return by_calls(time, {});
    const Stack* stack = sample->stack;
    if (!sample->is_blocked()) {
      const Cause guessed = guess_.runs_ops(stack) ? Cause::kOp : Cause::kPython;
      return guess_.unseen().split(
          time,
          [&](Period part, Period) {
            add(part, {guessed, stack}, share_);
          },
          [&](Period part) {
            add(part, {Cause::kPython, stack}, share_);
          });
    }
    const Awaits awaits = stack != nullptr ? stack->awaits : Awaits::kUnknown;
    if (awaits == Awaits::kRanks) return add(time, {Cause::kCollective, stack}, share_);
    // work.wait() has no frame of its own.
    const bool may_be_for_ranks =
        awaits == Awaits::kBackward || (awaits == Awaits::kUnknown && ends_with_a_call(*sample));
    const Blame blame{awaits == Awaits::kTurn ? Cause::kQueue : Cause::kBlocked, stack};
    may_be_for_ranks ? by_calls(time, blame) : add(time, blame, share_);
  }

  bool ends_with_a_call(const Sample& sample) const {
    auto last = thread_.samples.after(sample.time.begin_ns);
    while (std::next(last) != thread_.samples.items.end() && std::next(last)->stack == sample.stack)
      ++last;
    const Period* call = window_.in_calls.at(last->time.end_ns - 15 * kMsNs);
    return call != nullptr && call->end_ns < last->time.end_ns + period_ns_ + 20 * kMsNs;
  }

  const WindowData& window_;
  const Range& range_;
  const Thread& thread_;
  double weight_;
  TimeBreakdown& breakdown_;
  CpuWaits cpu_waits_;
  OpGuess guess_;
  std::int64_t period_ns_;
  const Thread* autograd_ = nullptr;
  const IntervalMap<Sample>* task_ = nullptr;
  IntervalMap<Turn> turns_;
  const Sample* held_up_ = nullptr;  // the task's await, while others have the loop
  double share_ = 1;                 // of the period at hand that was not spent waiting for a CPU
};

}  // namespace

void attribute(const WindowData& window, const Range& range, double weight,
               TimeBreakdown& breakdown) {
  Attributor(window, range, weight, breakdown).attribute_all();
}

}  // namespace contprof::explain
