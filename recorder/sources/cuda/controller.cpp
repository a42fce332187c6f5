#include "recorder/sources/cuda/controller.h"

#include <cstdlib>

#include "base/dynamic_library.h"
#include "base/environment.h"
#include "base/log.h"
#include "recorder/event_names.h"
#include "recorder/sources/cuda/collector.h"
#include "recorder/sources/torch/abi.h"

namespace contprof::cuda {
namespace {

// Bounds what a SIGKILL loses.
constexpr Ticks kFlushPeriod = ticks_from_ms(500);
constexpr Ticks kDriverPoll = ticks_from_ms(100);
constexpr Ticks kDumpPatience = ticks_from_ms(50);

// These outlive a recording, as CUPTI's own state does.
Collector* collector = nullptr;
bool stops_first_at_exit = false;

// The tool that owns CUPTI in this process, going by the environment. Empty if none.
std::string other_gpu_tool(const HostHints& hints) {
  if (!variable_text("NSYS_PROFILING_SESSION_ID").empty()) return "nsys";
  if (!variable_text("NV_COMPUTE_PROFILER_PERFWORKS_DIR").empty()) return "ncu";
  // It starts traces from outside, with no call that we could step aside for.
  if (std::getenv("KINETO_USE_DAEMON") != nullptr) return "Kineto's daemon (KINETO_USE_DAEMON)";
  const std::string injected = variable_text("CUDA_INJECTION64_PATH");
  const bool is_other = !hints.injected && !injected.empty() && injected != "none";
  return is_other ? injected + " (CUDA_INJECTION64_PATH)" : "";
}

// Where to look for CUPTI, in order. An empty name stands for the loader's own search.
std::vector<std::string> cupti_folders(const GpuSettings& settings, const HostHints& hints) {
  if (!settings.cupti_dir.empty()) return {settings.cupti_dir};
  std::vector<std::string> folders{""};
  folders.insert(folders.end(), hints.cupti_folders.begin(), hints.cupti_folders.end());
  for (const std::string& toolkit :
       {variable_text("CUDA_HOME"), variable_text("CUDA_PATH"), std::string("/usr/local/cuda")}) {
    if (toolkit.empty()) continue;
    for (const char* folder : {"/lib64", "/lib", "/extras/CUPTI/lib64"})
      folders.push_back(toolkit + folder);
  }
  return folders;
}

}  // namespace

std::unique_ptr<Controller> Controller::make(const GpuSettings& settings, const HostHints& hints,
                                             Signals signals, std::string& why_not) {
  if (!hints.injected && names_this_library("CUDA_INJECTION64_PATH")) {
    why_not = "the program has not used CUDA yet";  // then the driver starts this source
  } else if (const std::string tool = other_gpu_tool(hints); !tool.empty()) {
    why_not = "CUPTI is left to " + tool;
  } else if (const std::optional<Driver> driver = Driver::load(why_not)) {
    return std::unique_ptr<Controller>(new Controller(settings, hints, signals, *driver));
  }
  return nullptr;
}

Controller::Controller(const GpuSettings& settings, const HostHints& hints, Signals signals,
                       const Driver& driver)
    : settings_(settings),
      hints_(hints),
      signals_(signals),
      driver_(driver),
      duty_(settings, now()),
      driver_ready_(hints.injected) {}

void Controller::reconcile(const DesiredState& desired) {
  if (failed_) return;
  last_round_ = now();
  driver_ready_ = driver_ready_ || desired.driver_ready || driver_.is_initialised();
  if (driver_ready_) Driver::note_initialised();
  if (collector != nullptr && collector->has_shut_down()) {
    count_loss(Loss::kGpuDropped);  // how many records it held is unknown
    return fail("CUPTI met a fatal error and shut itself down");
  }
  if (!desired.other_user.name.empty()) {
    set_gap("CUPTI is left to " + desired.other_user.name);
    status_ = "off: " + gap_reason_;
    is_collecting_ = false;
    // Other tools may bring a CUPTI of their own, which cannot attach while this one is attached.
    if (collector != nullptr) collector->release(/*insists=*/desired.other_user.is_for_good);
    shares_with_kineto_ = false;
    return;
  }
  if (driver_ready_ || may_subscribe_early()) {
    const std::string trouble = attach(desired.has_stepped_aside);
    if (!trouble.empty() && driver_ready_) return fail(trouble);
    // No warning for a program that may never use the GPU, or a machine that has only a driver.
    has_failed_early_ = !trouble.empty();
    if (has_failed_early_ && collector == nullptr) reason_to_wait_ = trouble;
  }
  // Collecting sooner might initialise the driver, after which the program could not fork.
  if (driver_ready_) return collect(desired);
  set_gap({});
  status_ = "off: " + reason_to_wait_;
}

// Subscribing opens the device and can start a thread, which a program that is yet to fork its
// workers is better without. With torch we are told in time for the first context.
bool Controller::may_subscribe_early() const {
  if (has_failed_early_) return false;
  return !hints_.await_torch || (!torch_is_coming.load() && torch::loaded_libtorch() == nullptr &&
                                 Cupti::loaded_library() != nullptr);
}

std::string Controller::attach(bool has_stepped_aside) try {
  if (collector == nullptr) {
    void* library = Cupti::loaded_library();
    if (library == nullptr) {
      library = Cupti::load_library(cupti_folders(settings_, hints_), driver_.major_version());
    }
    std::string why_not = "libcupti was not found; install nvidia-cuda-cupti, or set cupti_dir";
    const std::optional<Cupti> cupti =
        library != nullptr ? Cupti::bind(library, why_not) : std::nullopt;
    if (!cupti) return why_not;
    collector = new Collector(*cupti, driver_, signals_.driver_ready, signals_.low_buffers);
  }
  const CUptiResult result = shares_with_kineto_ ? CUPTI_SUCCESS : collector->subscribe();
  if (result == CUPTI_SUCCESS) return {};
  if (result != CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    return "CUPTI refused to start: " + collector->cupti().describe(result);
  }
  // torch.profiler can keep its subscription when it is done. Activity needs none.
  shares_with_kineto_ = has_stepped_aside;
  return has_stepped_aside ? "" : "another profiler is using CUPTI, or one kept it before start()";
} catch (const std::exception& error) {
  return error.what();
}

void Controller::collect(const DesiredState& desired) {
  const Ticks time = last_round_;
  CUptiResult result = collector->claim();
  std::string pause;
  if (desired.is_paused) {
    pause = kPauseReason;
  } else if (collector->is_out_of_buffers()) {
    pause = "CUPTI holds every buffer";
  } else if (!desired.detail && collector->cupti().is_safe_to_switch()) {
    pause = kBudgetReason;
  } else if (!duty_.is_on(time, desired.steps)) {
    pause = "gpu_fraction";
  }
  if (!pause.empty()) set_gap(pause);
  // Only finalising CUPTI gives the nodes of graphs back to its next user.
  const bool must_trace_nodes = settings_.mode == GpuMode::kGraphs && !collector->can_finalize();
  const GpuMode mode = must_trace_nodes ? GpuMode::kKernels : settings_.mode;
  if (result == CUPTI_SUCCESS) result = collector->collect(pause.empty() ? mode : GpuMode::kOff);
  if (result != CUPTI_SUCCESS) {
    return fail("CUPTI refused to collect: " + collector->cupti().describe(result));
  }
  is_collecting_ = true;
  const std::string fault(faults_.fault());
  set_gap(pause.empty() ? fault : pause);
  status_ = desired.is_paused  ? "off: paused"
            : !fault.empty()   ? "on, but " + fault
            : must_trace_nodes ? "on, with graphs node by node, as this CUPTI cannot be reset"
                               : "on";
  // Now that the driver's and CUPTI's own exit handlers are registered, go before them.
  if (!std::exchange(stops_first_at_exit, true)) run_exit_handler_sooner();
  if (settings_.fraction < 1 && !collector->cupti().is_safe_to_switch()) {
    say_once(
        "gpu_fraction switches CUPTI off and on, which can deadlock before CUDA 13.0 Update 1");
  }

  if (time >= next_flush_) {
    flush_and_check();
  } else if (collector->is_low_on_buffers()) {
    collector->flush_complete();
  }
}

void Controller::flush_and_check() {
  collector->flush_complete();
  next_flush_ = last_round_ + kFlushPeriod;
  count_loss(Loss::kGpuDropped, faults_.update(collector->take_counts()));
  if (faults_.fault().empty()) return;
  say_once("GPU work is missing from now on: " + std::string(faults_.fault()) +
           "; try a newer CUDA, or another mode of the option gpu");
}

bool Controller::has_budget_gaps() const {
  return is_collecting_ && collector->cupti().is_safe_to_switch();
}

bool Controller::flush_for_dump(Unfinished unfinished) {
  return collector == nullptr || collector->flush_all(unfinished, kDumpPatience);
}

void Controller::release() {
  if (collector != nullptr) collector->release(/*insists=*/false);
  set_gap({});
}

Ticks Controller::next_duty() const {
  const Ticks time = now();
  if (failed_) return kNever;
  if (!driver_ready_) return time + kDriverPoll;
  return std::min(time + kFlushPeriod, duty_.next_change(last_round_));
}

void Controller::fail(const std::string& reason) {
  failed_ = true;
  release();
  if (std::exchange(is_collecting_, false)) set_gap(reason);
  status_ = "off: " + reason;
  say_once("the GPU is not recorded: " + reason);
}

void Controller::set_gap(const std::string& reason) {
  if (reason == gap_reason_) return;
  const auto args_for = [](const std::string& why) {
    return std::string(ArgsBuilder().add("reason", std::string_view(why)).bytes());
  };
  end_span(std::exchange(gap_, {}), kGpuGapName, args_for(gap_reason_), Category::kGap);
  gap_reason_ = reason;
  if (!reason.empty())
    gap_ = begin_span(kGpuGapName, args_for(reason), Category::kGap, kOverlapping);
}

}  // namespace contprof::cuda
