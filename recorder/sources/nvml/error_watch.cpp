#include "recorder/sources/nvml/error_watch.h"

#include <algorithm>
#include <array>
#include <utility>

namespace contprof::nvml {
namespace {

constexpr ErrorKind kUnreachable{"the GPU can no longer be reached", Origin::kHardware, true};

struct EventType {
  unsigned long long bit;
  ErrorKind kind;
};

// Those beside Xids. Uncorrectable ECC errors are Xids and counters already.
constexpr std::array kEventTypes{
    EventType{nvmlEventTypeSingleBitEccErrorStorm,
              {"a storm of corrected ECC errors", Origin::kHardware, false}},
    EventType{nvmlEventTypeFatalPoisonError,
              {"data from bad memory was used", Origin::kHardware, true}},
    EventType{nvmlEventTypeGpuUnavailableError,
              {"the GPU has become unavailable", Origin::kUnknown, true}},
};

struct CountedError {
  unsigned field;
  bool is_of_link;
  std::string_view meaning;
  bool is_fatal = false;
};

constexpr std::array kCountedErrors{
    CountedError{NVML_FI_DEV_ECC_SBE_VOL_TOTAL, false, "a corrected ECC error"},
    CountedError{NVML_FI_DEV_ECC_DBE_VOL_TOTAL, false, "an uncorrectable ECC error", true},
    CountedError{NVML_FI_DEV_PCIE_REPLAY_COUNTER, false, "a PCIe packet was sent again"},
    CountedError{NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY, true, "an NVLink packet was sent again"},
    CountedError{NVML_FI_DEV_NVLINK_ERROR_DL_CRC, true, "an NVLink packet was corrupt"},
    CountedError{NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, true, "an NVLink had to recover"},
    // From NVLink 5 on.
    CountedError{NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS, true, "an NVLink packet was corrupt"},
    CountedError{NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS, true,
                 "an NVLink had to recover"},
    CountedError{NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS, true, "an NVLink went down",
                 true},
};

unsigned long long number_in(const nvmlFieldValue_t& field) {
  return field.valueType == NVML_VALUE_TYPE_UNSIGNED_INT ? field.value.uiVal : field.value.ullVal;
}

}  // namespace

ErrorWatch::ErrorWatch(const Library& nvml, const Device& device)
    : nvml_(nvml), device_(device), listening_(listen()) {
  find_counters();
}

ErrorWatch::~ErrorWatch() {
  if (events_ != nullptr) nvml_.free_event_set(events_);
}

nvmlReturn_t ErrorWatch::listen() {
  if (device_.board == nullptr) return NVML_ERROR_NOT_SUPPORTED;
  unsigned long long wanted = nvmlEventTypeXidCriticalError;
  for (const EventType& type : kEventTypes) wanted |= type.bit;
  unsigned long long supported = 0;
  nvmlReturn_t result = nvml_.supported_events(device_.board, &supported);
  if (result != NVML_SUCCESS) return result;
  // One type that is not supported would make it register none.
  wanted &= supported;
  if (wanted == 0) return NVML_ERROR_NOT_SUPPORTED;
  result = nvml_.create_event_set(&events_);
  return result == NVML_SUCCESS ? nvml_.register_events(device_.board, wanted, events_) : result;
}

nvmlReturn_t ErrorWatch::fetch(std::vector<nvmlFieldValue_t>& values) const {
  values.assign(counters_.size(), {});
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i].fieldId = counters_[i].field;
    values[i].scopeId = counters_[i].link;
  }
  return nvml_.field_values(device_.board, static_cast<int>(values.size()), values.data());
}

void ErrorWatch::find_counters() {
  constexpr unsigned long long kMostLinks = 64;
  if (device_.board == nullptr) return;
  nvmlFieldValue_t count{};
  count.fieldId = NVML_FI_DEV_NVLINK_LINK_COUNT;
  const bool has_links = nvml_.field_values(device_.board, 1, &count) == NVML_SUCCESS &&
                         count.nvmlReturn == NVML_SUCCESS;
  const unsigned long long links = has_links ? std::min(number_in(count), kMostLinks) : 0;
  for (const CountedError& error : kCountedErrors) {
    for (unsigned link = 0; link < (error.is_of_link ? links : 1); ++link) {
      counters_.push_back({error.field, link, {error.meaning, Origin::kHardware, error.is_fatal}});
    }
  }
  std::vector<nvmlFieldValue_t> values;
  const bool has_values = fetch(values) == NVML_SUCCESS;
  const std::vector<Counter> tried = std::exchange(counters_, {});
  for (std::size_t i = 0; has_values && i < values.size(); ++i) {
    if (values[i].nvmlReturn != NVML_SUCCESS) continue;
    counters_.emplace_back(tried[i]).value = number_in(values[i]);
  }
}

// One fault is often reported by each of the GPU's multiprocessors, or on each link.
void ErrorWatch::add(std::vector<GpuError>& errors, unsigned xid, const ErrorKind& kind,
                     std::uint64_t count) const {
  for (GpuError& error : errors) {
    if (error.device != device_.number || error.xid != xid || error.kind.meaning != kind.meaning)
      continue;
    error.count += count;
    return;
  }
  errors.push_back({device_.number, xid, kind, count});
}

void ErrorWatch::note_result(nvmlReturn_t result, std::vector<GpuError>& errors) {
  if (result == NVML_ERROR_GPU_IS_LOST && !std::exchange(is_lost_, true))
    add(errors, 0, kUnreachable, 1);
}

nvmlReturn_t ErrorWatch::take_events(std::vector<GpuError>& errors) {
  constexpr int kMostAtOnce = 4096;
  constexpr unsigned kWholeBoard = 0xffffffff;
  if (listening_ != NVML_SUCCESS) return is_refusal(listening_) ? NVML_SUCCESS : listening_;
  for (int taken = 0; taken < kMostAtOnce; ++taken) {
    nvmlEventData_t event{};
    const nvmlReturn_t result = nvml_.wait_for_event(events_, &event, 0);
    if (result != NVML_SUCCESS) return result == NVML_ERROR_TIMEOUT ? NVML_SUCCESS : result;
    if (event.eventType == nvmlEventTypeXidCriticalError) {
      const bool is_of_neighbour = device_.is_mig() && event.gpuInstanceId != kWholeBoard &&
                                   event.gpuInstanceId != device_.instance;
      const auto xid = static_cast<unsigned>(event.eventData);
      if (!is_of_neighbour) add(errors, xid, kind_of_xid(xid), 1);
    }
    for (const EventType& type : kEventTypes) {
      if (event.eventType == type.bit) add(errors, 0, type.kind, 1);
    }
  }
  return NVML_SUCCESS;
}

nvmlReturn_t ErrorWatch::read_counters(std::vector<GpuError>& errors) {
  if (counters_.empty()) return NVML_SUCCESS;
  std::vector<nvmlFieldValue_t> values;
  nvmlReturn_t result = fetch(values);
  if (result != NVML_SUCCESS) return result;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i].nvmlReturn != NVML_SUCCESS) {
      result = values[i].nvmlReturn;
      continue;
    }
    // One that falls has been cleared.
    const unsigned long long value = number_in(values[i]);
    const unsigned long long before = std::exchange(counters_[i].value, value);
    if (value > before) add(errors, 0, counters_[i].kind, value - before);
  }
  return result;
}

}  // namespace contprof::nvml
