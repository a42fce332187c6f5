#include "runtime/sources.h"

#include <algorithm>
#include <functional>

#include "recorder/budget/budget_source.h"
#include "recorder/sources/cuda/gpu_source.h"
#include "recorder/sources/gc/gc_source.h"
#include "recorder/sources/nccl/flight_recorder_source.h"
#include "recorder/sources/nccl/plugin_source.h"
#include "recorder/sources/nccl/watchdog_source.h"
#include "recorder/sources/nvml/nvml_source.h"
#include "recorder/sources/nvtx/nvtx_source.h"
#include "recorder/sources/python/python_source.h"
#include "recorder/sources/system/counter_source.h"
#include "recorder/sources/torch/collective_source.h"
#include "recorder/sources/torch/torch_source.h"
#include "runtime/runtime.h"

namespace contprof {
namespace {

struct SourceEntry {
  Source* source;
  std::function<void(const Options&)> configure;
  std::function<bool(const Options&, const Options&)> differs;
};

// `pick` gives the source's part of the options, and `set` hands that to it.
template <typename Kind, typename Set, typename Pick>
SourceEntry entry_for(Set set, Pick pick) {
  return {&Kind::instance(),
          [=](const Options& options) { (Kind::instance().*set)(std::invoke(pick, options)); },
          [=](const Options& a, const Options& b) {
            return std::invoke(pick, a) != std::invoke(pick, b);
          }};
}

torch::TorchSource::Settings torch_settings_of(const Options& options) {
  return {options.torch, options.shapes, options.memory_by_op};
}

budget::BudgetSource::Settings budget_settings_of(const Options& options) {
  return {options.max_overhead, options.shapes || options.memory_by_op, &all_sources()};
}

nccl::WatchdogSource::Settings watchdog_settings_of(const Options& options) {
  return {options.collectives, options.torch == torch::TorchMode::kTrust, [](std::string reason) {
            return Runtime::instance().dump({TriggerKind::kCollectiveTimeout, std::move(reason)});
          }};
}

nvml::NvmlSettings nvml_settings_of(const Options& options) {
  return {options.gpu.mode != cuda::GpuMode::kOff, [](std::string reason) {
            Runtime::instance().dump({TriggerKind::kGpuError, std::move(reason)});
          }};
}

const std::vector<SourceEntry>& source_entries() {
  static const auto* const entries = new std::vector<SourceEntry>{
      // First, since what others load may call NVTX.
      entry_for<nvtx::NvtxSource>(&nvtx::NvtxSource::set_wanted, &Options::nvtx),
      entry_for<CounterSource>(&CounterSource::set_wanted, &Options::counters),
      entry_for<heap::HeapSource>(&heap::HeapSource::set_sampling, &Options::heap_sampling),
      entry_for<torch::TorchSource>(&torch::TorchSource::configure, torch_settings_of),
      entry_for<torch::CollectiveSource>(&torch::CollectiveSource::set_wanted,
                                         &Options::collectives),
      entry_for<PythonSource>(&PythonSource::set_rate, &Options::sample_hz),
      entry_for<GcSource>(&GcSource::set_wanted, &Options::gc),
      entry_for<cuda::GpuSource>(&cuda::GpuSource::configure, &Options::gpu),
      entry_for<nvml::NvmlSource>(&nvml::NvmlSource::configure, nvml_settings_of),
      entry_for<nccl::PluginSource>(&nccl::PluginSource::set_wanted, &Options::nccl_plugin),
      entry_for<nccl::WatchdogSource>(&nccl::WatchdogSource::configure, watchdog_settings_of),
      entry_for<nccl::FlightRecorderSource>(&nccl::FlightRecorderSource::set_wanted,
                                            &Options::collectives),
      entry_for<budget::BudgetSource>(&budget::BudgetSource::configure, budget_settings_of),
  };
  return *entries;
}

const SourceEntry& entry_of(const Source& source) {
  return *std::ranges::find(source_entries(), &source, &SourceEntry::source);
}

}  // namespace

const std::vector<Source*>& all_sources() {
  static const auto* const sources = [] {
    auto* list = new std::vector<Source*>;
    for (const SourceEntry& entry : source_entries()) list->push_back(entry.source);
    return list;
  }();
  return *sources;
}

void configure_source(Source& source, const Options& options) {
  entry_of(source).configure(options);
}

bool affects_source(const Source& source, const Options& before, const Options& after) {
  return entry_of(source).differs(before, after);
}

}  // namespace contprof
