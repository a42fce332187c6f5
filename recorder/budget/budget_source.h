// The BudgetSource enforces max_overhead. It switches the other sources' detail off and on, and
// writes the gaps.
//
// Where steps come often, the program's thread does that between two of them. Otherwise a thread
// of ours does it by the clock.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "base/background.h"
#include "base/clock.h"
#include "base/own_cpu.h"
#include "recorder/budget/allowance.h"
#include "recorder/budget/op_cost.h"
#include "recorder/ring/open_table.h"
#include "recorder/ring/writer.h"
#include "recorder/source.h"

namespace contprof::budget {

// Whether steps come often enough that a switch can wait for the next.
class StepPace {
 public:
  void note_step(Ticks time) {
    const Ticks length = time - latest_.exchange(time, std::memory_order_relaxed);
    const Ticks fading = length_.load(std::memory_order_relaxed) / 16 * 15;
    length_.store(length > kLongestStep ? 0 : std::max(length, fading), std::memory_order_relaxed);
    count_.fetch_add(1, std::memory_order_relaxed);
  }

  // The time by which the next step should have come. In the past if none is expected.
  Ticks next_by() const {
    const Ticks length = length_.load(std::memory_order_relaxed);
    return length != 0 ? latest_.load(std::memory_order_relaxed) + 2 * length + kSlack : 0;
  }

  std::uint64_t count() const { return count_.load(std::memory_order_relaxed); }

 private:
  // To record a longer one whole could take a minute's budget.
  static constexpr Ticks kLongestStep = kTicksPerSecond;
  static constexpr Ticks kSlack = ticks_from_ms(50);

  std::atomic<Ticks> latest_{0};
  std::atomic<Ticks> length_{0};  // of the longer among the latest
  std::atomic<std::uint64_t> count_{0};
};

class BudgetSource final : public Source {
 public:
  static BudgetSource& instance();

  struct Settings {
    double percent = 0;  // 0 for no budget
    bool ops_have_notes = false;
    const std::vector<Source*>* sources = nullptr;

    bool operator==(const Settings&) const = default;
  };

  // Totals are since the source last started.
  struct Report {
    double budget_percent = 0;
    double always_on_percent = 0;
    double detail_percent = 0;
    double op_ns = 0;
    std::optional<double> op_error_ns;
    bool in_gap = false;
    std::uint64_t gaps = 0;
    double gap_s = 0;
    double recorded_share = 1;
    std::uint64_t ops_left_out = 0;  // an estimate
  };

  void configure(const Settings& settings) { settings_ = settings; }
  std::optional<Report> report() const;

  // These three and status() leave `mutex_` alone. A fatal signal can stop the program's thread
  // while it holds that, and the dump that follows needs them.
  bool is_running() const { return between_steps.load() != nullptr; }
  // While true, there is full detail, whatever it costs.
  void insist_on_detail(bool insist);
  // Ops that began before this time may be missing. kNever in a gap, and -kNever before any.
  Ticks blind_until() const { return blind_until_.load(); }

  std::string_view name() const override { return "budget"; }
  std::string status() const override { return status_.get(); }
  void start() override;
  void stop(bool exiting) override;
  void after_fork() override;

 private:
  // Of the thread that is being compared with itself, at a switch.
  struct Mark {
    std::uint32_t tid = 0;
    std::int64_t cpu_ns = 0;
    std::uint64_t events = 0;
    std::optional<std::uint64_t> steps;  // if it was made between two
  };
  // All that a start begins afresh.
  struct Run {
    Settings settings;
    Ring* ring = nullptr;
    Writer* writer = nullptr;  // taken at the first gap
    OpenRef gap;
    bool is_suspended = false;
    Ticks began = 0;
    Ticks last_poll = 0;
    Ticks switched_at = 0;
    Ticks in_earlier_gaps = 0;
    std::uint64_t gaps = 0;
    std::uint64_t events = 0;  // at the last poll, like the next two
    std::uint64_t without_gaps = 0;
    std::uint64_t counted = 0;
    std::uint64_t counted_at_start = 0;
    OwnCpuMeter own_cpu;
    std::optional<Mark> mark;
    std::optional<ThreadWork> slice;  // the one before this gap
  };

  static void on_step() noexcept;
  void keep_time();
  // These need `mutex_`, and a ring.
  void poll(bool is_between_steps);
  void suspend(bool is_suspended, Ticks time);
  Allowance::Spent take_spent(Ticks time);
  bool is_slow_to_gap() const;
  Ticks shortest_gap(Ticks time) const;
  void begin_gap(bool is_between_steps);
  void end_gap();
  std::optional<Mark> mark_of(std::uint32_t tid, bool in_gap, bool is_between_steps) const;
  std::optional<ThreadWork> work_since_mark(bool is_between_steps) const;

  Settings settings_;
  StatusText status_{"off: no max_overhead"};
  std::atomic<bool> insists_{false};
  std::atomic<Ticks> blind_until_{-kNever};
  std::atomic<Ticks> next_poll_{kNever};
  StepPace pace_;

  mutable std::mutex mutex_;  // guards what follows; the program's threads never wait for it
  Run run_;
  // These two outlive a recording, as the program and its costs do.
  Allowance allowance_;
  OpCost op_cost_;

  BackgroundThread thread_;
};

}  // namespace contprof::budget
