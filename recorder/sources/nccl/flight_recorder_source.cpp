#include "recorder/sources/nccl/flight_recorder_source.h"

#include <functional>
#include <vector>

#include "base/background.h"
#include "base/dynamic_library.h"
#include "recorder/sources/torch/abi.h"

namespace contprof::nccl {
namespace {

// The 2,000 entries that torch keeps by default take about 1.2 MB.
constexpr std::size_t kMostAttachedBytes = std::size_t{8} << 20;

struct TorchRecorder {
  std::string backend;
  // JSON, which has no stacks and so needs no GIL.
  std::function<std::string(bool only_unfinished)> entries;
};

// The names fix the arguments and the layout of strings, so another torch's are simply not found.
std::vector<TorchRecorder> find_torch_recorders() {
  std::vector<TorchRecorder> recorders;
  void* cpu = torch::loaded_libtorch();
  if (cpu == nullptr) return recorders;
  std::string (*of_backend)(bool, bool, const std::string&) = nullptr;
  std::string (*of_one)(bool, bool) = nullptr;
  if (find_symbol(cpu,
                  "_ZN4c10d18dump_fr_trace_jsonEbbRKNSt7__cxx1112basic_stringIcSt11char_"
                  "traitsIcESaIcEEE",
                  of_backend)) {
    for (const char* name : {"gloo", "nccl2", "nccl-lazy"}) {
      recorders.push_back({name, [=](bool only) { return of_backend(true, only, name); }});
    }
  } else if (find_symbol(cpu, "_ZN4c10d18dump_fr_trace_jsonB5cxx11Ebb", of_one)) {
    recorders.push_back({"gloo", [=](bool only) { return of_one(true, only); }});
  }
  // Last, as this is the one that asks CUDA.
  void* cuda = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (cuda != nullptr && find_symbol(cuda, "_ZN4c10d20dump_nccl_trace_jsonB5cxx11Ebb", of_one)) {
    recorders.push_back({"nccl", [=](bool only) { return of_one(true, only); }});
  }
  return recorders;
}

}  // namespace

class FlightRecorderSource::Asker {
 public:
  Asker() {
    const auto body = [this](BackgroundThread& self) {
      for (;;) {
        self.sleep_until(kNever);
        ask_torch();
        is_busy_.store(false);
        answered_.ring();
      }
    };
    thread_.start("contprof-torch", body, Files::kPrograms);
  }

  // Returns what is amiss, or nothing.
  std::string collect(std::map<std::string, std::string>& attachments, Ticks deadline) {
    if (is_busy_.exchange(true)) return "torch has not answered since an earlier dump";
    std::unique_lock lock(mutex_);
    answers_.clear();  // those that came too late for their dump
    trouble_.clear();
    lock.unlock();
    thread_.wake();
    while (is_busy_.load() && answered_.wait_until(deadline)) {
    }
    lock.lock();
    attachments.merge(answers_);
    return is_busy_.load() ? "torch did not answer in time" : trouble_;
  }

 private:
  void ask_torch() {
    for (const TorchRecorder& recorder : find_torch_recorders()) {
      std::string entries;
      std::string trouble;
      try {
        entries = recorder.entries(/*only_unfinished=*/false);
        if (entries.size() > kMostAttachedBytes) {
          entries = recorder.entries(/*only_unfinished=*/true);
          trouble = "its entries take over 8 MiB, so finished ones are left out";
        }
      } catch (...) {
        trouble = "torch failed to give its entries";
      }
      const std::lock_guard lock(mutex_);
      if (entries.size() > kMostAttachedBytes) {
        trouble = "its entries take over 8 MiB; lower TORCH_FR_BUFFER_SIZE";
      } else if (entries.find("\"entries\":[{") != std::string::npos) {
        answers_["torch_" + recorder.backend] = std::move(entries);
      }
      if (!trouble.empty()) trouble_ = trouble;
    }
  }

  std::atomic<bool> is_busy_{false};
  Bell answered_;
  std::mutex mutex_;  // guards the two below, and is never held across a call into torch
  std::map<std::string, std::string> answers_;
  std::string trouble_;
  BackgroundThread thread_;
};

FlightRecorderSource& FlightRecorderSource::instance() {
  static auto* const source = new FlightRecorderSource;
  return *source;
}

void FlightRecorderSource::start() {
  is_on_.store(wanted_ && !find_torch_recorders().empty());
  status_.set(is_on_.load() ? "on"
              : !wanted_    ? "off: collectives=off"
              : torch::loaded_libtorch() == nullptr
                  ? "off: torch is not loaded"
                  : "off: this torch has none that contprof knows");
}

void FlightRecorderSource::stop(bool /*exiting*/) {
  is_on_.store(false);
  status_.set("off: stopped");
}

void FlightRecorderSource::attach(std::map<std::string, std::string>& attachments, Ticks deadline) {
  const std::lock_guard lock(attaching_);
  if (!is_on_.load()) return;
  std::string trouble;
  try {
    if (asker_ == nullptr) asker_ = new Asker;
    trouble = asker_->collect(attachments, deadline);
  } catch (const std::system_error& error) {
    trouble = error.what();
  }
  if (is_on_.load()) status_.set(trouble.empty() ? "on" : "off: " + trouble);
}

void FlightRecorderSource::after_fork() {
  is_on_.store(false);
  asker_ = nullptr;
  new (&attaching_) std::mutex;
  status_.reset_after_fork();
}

}  // namespace contprof::nccl
