#include "recorder/sources/system/gpm_sampler.h"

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

nvmlReturn_t GpmSampler::read(std::vector<Value>& values) {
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

}  // namespace contprof::nvml
