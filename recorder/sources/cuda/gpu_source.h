// The GpuSource records the GPU through CUPTI. Any call into CUPTI can block, so after start() they
// are all made by one thread of ours, and everyone else waits for that thread only for a while.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "base/background.h"
#include "recorder/source.h"
#include "recorder/sources/cuda/controller.h"
#include "recorder/sources/cuda/settings.h"

namespace contprof::cuda {

class GpuSource final : public Source {
 public:
  static GpuSource& instance();

  // It applies from the next start.
  void configure(const GpuSettings& settings) { settings_ = settings; }
  void set_hints(HostHints hints) { hints_ = std::move(hints); }

  // These two work from any thread, recording or not, and return within seconds.
  // Leaves CUPTI to `user` until it is called with nobody.
  void step_aside(const OtherUser& user);
  // torch has initialised CUDA, and is about to create its first context.
  void reconcile_now();

  std::string_view name() const override { return "gpu"; }
  std::string status() const override { return status_.get(); }
  void start() override;
  void stop(bool exiting) override;
  // It keeps CUPTI, as giving that up can be a large step for a program that is at work.
  void pause() override;
  void flush(Ticks deadline, Unfinished unfinished) override;
  void set_detail(bool on) override;
  bool is_slow_to_switch() const override { return running_.load() && has_budget_gaps_.load(); }
  bool has_unmeasured_cost() const override { return status().starts_with("on"); }
  void after_fork() override;

 private:
  static void on_driver_ready(bool has_context);
  static void on_step();
  void run(Controller& controller);
  void reconcile(Controller& controller);
  bool settle(Ticks patience);

  GpuSettings settings_;
  HostHints hints_;
  StatusText status_{"off: stopped"};

  // What others want, for the thread to bring about.
  std::mutex mutex_;
  OtherUser other_user_;  // guarded by `mutex_`
  std::atomic<bool> has_stepped_aside_{false};
  std::atomic<bool> driver_ready_{false};
  std::atomic<bool> detail_{true};
  std::atomic<bool> paused_{false};
  std::atomic<std::int64_t> steps_{0};
  std::atomic<bool> exiting_{false};

  std::atomic<bool> running_{false};
  std::atomic<bool> awaits_driver_{false};
  std::atomic<bool> has_budget_gaps_{false};
  std::atomic<std::uint64_t> rounds_begun_{0};
  std::atomic<std::uint64_t> rounds_done_{0};
  FlushRequest flush_request_;
  std::atomic<Unfinished> unfinished_{Unfinished::kLeave};  // for the next flush
  std::atomic<bool> flush_was_whole_{true};
  BackgroundThread thread_;
};

}  // namespace contprof::cuda
