#include "recorder/sources/cuda/gpu_source.h"

#include <unistd.h>

#include <system_error>

#include "base/log.h"
#include "recorder/ring/span.h"

namespace contprof::cuda {
namespace {

constexpr Ticks kHandOverTime = 5 * kTicksPerSecond;
// The program's thread waits this long, inside the driver, for its first kernels to be seen.
constexpr Ticks kFirstContextTime = ticks_from_ms(500);

}  // namespace

GpuSource& GpuSource::instance() {
  static auto* const source = new GpuSource;
  return *source;
}

void GpuSource::start() {
  if (paused_.exchange(false) && running_.load()) return reconcile_now();
  if (settings_.mode == GpuMode::kOff) return status_.set("off: gpu=off");
  if (!thread_.stop_by(now())) return status_.set("off: a call into CUPTI never returned");
  std::string why_not;
  const std::shared_ptr<Controller> controller = Controller::make(
      settings_, hints_, {on_driver_ready, [] { instance().thread_.wake(); }}, why_not);
  if (controller == nullptr) return status_.set("off: " + why_not);

  steps_.store(0);
  if (settings_.fraction_of_steps && settings_.fraction < 1) step_listener.store(on_step);
  // Inside cuInit, only the thread that is in there is sure to get into CUPTI.
  if (hints_.injected) reconcile(*controller);
  status_.set(controller->status());
  try {
    thread_.start(
        "contprof-gpu", [this, controller](BackgroundThread&) { run(*controller); },
        Files::kPrograms);
  } catch (const std::system_error& error) {
    return status_.set(std::string("off: its thread did not start: ") + error.what());
  }
  running_.store(true);
  if (!hints_.injected) settle(kHandOverTime);
}

void GpuSource::run(Controller& controller) {
  while (!thread_.stopping()) {
    reconcile(controller);
    flush_request_.serve([&] {
      flush_was_whole_.store(controller.flush_for_dump(unfinished_.exchange(Unfinished::kLeave)));
    });
    thread_.sleep_until(controller.next_duty());
  }
  // At exit the driver may be half gone. Our callbacks stay valid, so CUPTI is left as it is.
  if (!exiting_.load()) controller.release();
}

void GpuSource::reconcile(Controller& controller) {
  const std::uint64_t round = rounds_begun_.fetch_add(1) + 1;
  DesiredState desired{
      {},           has_stepped_aside_.load(), driver_ready_.load(), detail_.load(), paused_.load(),
      steps_.load()};
  {
    const std::lock_guard lock(mutex_);
    desired.other_user = other_user_;
  }
  controller.reconcile(desired);
  status_.set(controller.status());
  awaits_driver_.store(controller.awaits_driver());
  has_budget_gaps_.store(controller.has_budget_gaps());
  rounds_done_.store(round);
}

// Waits for a round that begins after this call. Rare, so it polls and shares no lock.
bool GpuSource::settle(Ticks patience) {
  const std::uint64_t under_way = rounds_begun_.load();
  const Ticks deadline = now() + patience;
  thread_.wake();
  while (running_.load() && rounds_done_.load() <= under_way) {
    if (now() > deadline) return false;
    usleep(200);
  }
  return true;
}

void GpuSource::step_aside(const OtherUser& user) {
  if (!user.name.empty()) has_stepped_aside_.store(true);
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(other_user_, user) == user) return;
  }
  if (!settle(kHandOverTime) && !user.name.empty()) {
    say_once(
        "CUPTI does not answer, so it could not be handed over, and another profiler may "
        "miss GPU work; set gpu=off to avoid that");
  }
}

void GpuSource::reconcile_now() { settle(kHandOverTime); }

void GpuSource::on_driver_ready(bool has_context) {
  GpuSource& self = instance();
  self.driver_ready_.store(true);
  self.thread_.wake();
  if (has_context && self.awaits_driver_.load() && !self.settle(kFirstContextTime)) {
    count_loss(Loss::kGpuDropped);  // the first kernels may run unseen
  }
}

void GpuSource::on_step() {
  instance().steps_.fetch_add(1);
  instance().thread_.wake();
}

void GpuSource::flush(Ticks deadline, Unfinished unfinished) {
  if (!running_.load()) return;
  if (unfinished == Unfinished::kInclude) unfinished_.store(unfinished);
  if (!flush_request_.ask(thread_, deadline) || !flush_was_whole_.load()) {
    count_loss(Loss::kGpuFlushLate);
  }
}

void GpuSource::set_detail(bool on) {
  detail_.store(on);
  thread_.wake();
}

void GpuSource::pause() {
  paused_.store(true);
  settle(kHandOverTime);
}

void GpuSource::stop(bool exiting) {
  step_listener.store(nullptr);
  exiting_.store(exiting);
  if (running_.load()) thread_.stop_by(now() + (exiting ? kTicksPerSecond : kHandOverTime));
  running_.store(false);
  status_.set("off: stopped");
}

void GpuSource::after_fork() {
  Driver::after_fork();
  step_listener.store(nullptr);
  new (this) GpuSource;
}

}  // namespace contprof::cuda
