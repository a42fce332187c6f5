#include "recorder/sources/nvml/device_meter.h"

#include <fmt/core.h>

#include <cmath>
#include <memory>
#include <utility>

namespace contprof::nvml {
namespace {

struct GpmMetric {
  nvmlGpmMetricId_t id;
  std::string_view name;
};

constexpr std::array kGpmMetrics{
    GpmMetric{NVML_GPM_METRIC_SM_UTIL, "SM activity (%)"},
    GpmMetric{NVML_GPM_METRIC_SM_OCCUPANCY, "SM occupancy (%)"},
    GpmMetric{NVML_GPM_METRIC_ANY_TENSOR_UTIL, "Tensor Core activity (%)"},
    GpmMetric{NVML_GPM_METRIC_DRAM_BW_UTIL, "DRAM bandwidth (%)"},
    GpmMetric{NVML_GPM_METRIC_PCIE_TX_PER_SEC, "PCIe sent (MiB/s)"},
    GpmMetric{NVML_GPM_METRIC_PCIE_RX_PER_SEC, "PCIe received (MiB/s)"},
    GpmMetric{NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, "NVLink sent (MiB/s)"},
    GpmMetric{NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, "NVLink received (MiB/s)"},
};

// Newer drivers have a longer array at the end of the request, under the same version number.
struct RoomyRequest {
  nvmlGpmMetricsGet_t request;
  std::array<nvmlGpmMetric_t, 1024> room;
};

constexpr double kMiB = 1 << 20;

nvmlReturn_t read_utilisation(const Library& nvml, const Device& device, double& percent) {
  nvmlUtilization_t rates{};
  const nvmlReturn_t result = nvml.utilisation(device.handle, &rates);
  percent = rates.gpu;
  // A MIG instance has none, and some drivers say so by rejecting its handle.
  return device.is_mig() && result == NVML_ERROR_INVALID_ARGUMENT ? NVML_ERROR_NOT_SUPPORTED
                                                                  : result;
}

nvmlReturn_t read_memory(const Library& nvml, const Device& device, double& mebibytes) {
  nvmlMemory_v2_t memory{};
  memory.version = nvmlMemory_v2;
  nvmlReturn_t result = nvml.memory(device.handle, &memory);
  if (result == NVML_ERROR_FUNCTION_NOT_FOUND || result == NVML_ERROR_ARGUMENT_VERSION_MISMATCH) {
    nvmlMemory_t old{};  // counts what the driver reserves as used
    result = nvml.old_memory(device.handle, &old);
    memory.used = old.used;
  }
  mebibytes = static_cast<double>(memory.used) / kMiB;
  return result;
}

template <nvmlClockType_t type>
nvmlReturn_t read_clock(const Library& nvml, const Device& device, double& megahertz) {
  unsigned value = 0;
  const nvmlReturn_t result = nvml.clock(device.board, type, &value);
  megahertz = value;
  return result;
}

nvmlReturn_t read_power(const Library& nvml, const Device& device, double& watts) {
  unsigned milliwatts = 0;
  const nvmlReturn_t result = nvml.power(device.board, &milliwatts);
  watts = milliwatts / 1e3;
  return result;
}

nvmlReturn_t read_temperature(const Library& nvml, const Device& device, double& celsius) {
  nvmlTemperature_t sensor{nvmlTemperature_v1, NVML_TEMPERATURE_GPU, 0};
  nvmlReturn_t result = nvml.temperature(device.board, &sensor);
  celsius = sensor.temperature;
  if (result == NVML_ERROR_FUNCTION_NOT_FOUND || result == NVML_ERROR_ARGUMENT_VERSION_MISMATCH) {
    unsigned value = 0;
    result = nvml.old_temperature(device.board, NVML_TEMPERATURE_GPU, &value);
    celsius = value;
  }
  return result;
}

struct Metric {
  std::string_view name;
  nvmlReturn_t (*read)(const Library&, const Device&, double&);
};

constexpr std::array kMetrics{
    Metric{"utilisation (%)", read_utilisation},
    Metric{"memory used (MiB)", read_memory},
    Metric{"SM clock (MHz)", read_clock<NVML_CLOCK_SM>},
    Metric{"memory clock (MHz)", read_clock<NVML_CLOCK_MEM>},
    Metric{"power (W)", read_power},
    Metric{"temperature (C)", read_temperature},
};

struct Reason {
  std::uint64_t bit;
  std::string_view name;
};

constexpr std::array kReasons{
    Reason{nvmlClocksEventReasonGpuIdle, "idle"},
    Reason{nvmlClocksEventReasonApplicationsClocksSetting, "application clock setting"},
    Reason{nvmlClocksEventReasonSwPowerCap, "power cap"},
    Reason{nvmlClocksThrottleReasonHwSlowdown, "hardware slowdown"},
    Reason{nvmlClocksEventReasonSyncBoost, "sync boost"},
    Reason{nvmlClocksEventReasonSwThermalSlowdown, "temperature (software)"},
    Reason{nvmlClocksThrottleReasonHwThermalSlowdown, "temperature (hardware)"},
    Reason{nvmlClocksThrottleReasonHwPowerBrakeSlowdown, "power brake"},
    Reason{nvmlClocksEventReasonDisplayClockSetting, "display clock setting"},
};

std::string reason_name(std::uint64_t bit) {
  for (const Reason& reason : kReasons) {
    if (reason.bit == bit) return std::string(reason.name);
  }
  return fmt::format("reason {:#x}", bit);
}

}  // namespace

GpmSampler::~GpmSampler() {
  for (nvmlGpmSample_t sample : samples_) {
    if (sample != nullptr) nvml_.gpm_free(sample);
  }
}

nvmlReturn_t GpmSampler::prepare() {
  if (samples_[1] != nullptr) return NVML_SUCCESS;
  nvmlGpmSupport_t support{NVML_GPM_SUPPORT_VERSION, 0};
  nvmlReturn_t result = nvml_.gpm_support(device_.board, &support);
  if (result == NVML_SUCCESS && support.isSupportedDevice == 0) return NVML_ERROR_NOT_SUPPORTED;
  for (nvmlGpmSample_t& sample : samples_) {
    if (result == NVML_SUCCESS && sample == nullptr) result = nvml_.gpm_allocate(&sample);
  }
  return result;
}

nvmlReturn_t GpmSampler::read(std::vector<GpmValue>& values) {
  nvmlReturn_t result = prepare();
  if (result != NVML_SUCCESS) return result;
  std::swap(samples_[0], samples_[1]);
  result = device_.is_mig() ? nvml_.gpm_mig_sample(device_.board, device_.instance, samples_[1])
                            : nvml_.gpm_sample(device_.board, samples_[1]);
  if (!std::exchange(has_earlier_, result == NVML_SUCCESS) || !has_earlier_) return result;

  const auto roomy = std::make_unique<RoomyRequest>();
  nvmlGpmMetricsGet_t& request = roomy->request;
  request.version = NVML_GPM_METRICS_GET_VERSION;
  request.numMetrics = kGpmMetrics.size();
  request.sample1 = samples_[0];
  request.sample2 = samples_[1];
  for (std::size_t i = 0; i < kGpmMetrics.size(); ++i)
    request.metrics[i].metricId = kGpmMetrics[i].id;
  result = nvml_.gpm_metrics(&request);
  for (std::size_t i = 0; result == NVML_SUCCESS && i < kGpmMetrics.size(); ++i) {
    // One that the device lacks, such as NVLink's, fails alone.
    const nvmlGpmMetric_t& metric = request.metrics[i];
    if (metric.nvmlReturn == NVML_SUCCESS && std::isfinite(metric.value)) {
      values.push_back({kGpmMetrics[i].name, metric.value});
    }
  }
  return result;
}

template <typename Query>
bool DeviceMeter::ask(std::string_view what, DeviceReadings& round, Query query) {
  const auto known = is_supported_.find(what);
  if (known != is_supported_.end() && !known->second) return false;
  const nvmlReturn_t result = query();
  // A container can lose its rights to the device later, and get them back.
  if (known == is_supported_.end() && (result == NVML_SUCCESS || is_refusal(result))) {
    is_supported_[what] = result == NVML_SUCCESS;
  } else if (result != NVML_SUCCESS) {
    round.failures.push_back({name_of(what), result});
  }
  return result == NVML_SUCCESS;
}

DeviceReadings DeviceMeter::read() {
  if (device_.handle == nullptr) return {{}, {{name_of("readings"), NVML_ERROR_NOT_FOUND}}};
  DeviceReadings round;
  for (const Metric& metric : kMetrics) {
    double value = 0;
    if (ask(metric.name, round, [&] { return metric.read(nvml_, device_, value); })) {
      round.readings.push_back({name_of(metric.name), value});
    }
  }
  read_throttling(round);
  std::vector<GpmSampler::GpmValue> values;
  ask("hardware counters", round, [&] { return gpm_.read(values); });
  for (const auto& [name, value] : values) round.readings.push_back({name_of(name), value});
  return round;
}

// Most reasons never apply, so each gets its counter only once it has.
void DeviceMeter::read_throttling(DeviceReadings& round) {
  unsigned long long active = 0;
  if (!ask("throttling", round, [&] { return nvml_.throttle_reasons(device_.board, &active); })) {
    return;
  }
  reasons_seen_ |= active;
  for (std::uint64_t bit = 1; bit != 0; bit <<= 1) {
    if ((reasons_seen_ & bit) == 0) continue;
    round.readings.push_back(
        {name_of("throttled: " + reason_name(bit)), (active & bit) != 0 ? 1.0 : 0.0});
  }
}

std::string DeviceMeter::name_of(std::string_view what) const {
  return fmt::format("GPU {} {}", device_.number, what);
}

}  // namespace contprof::nvml
