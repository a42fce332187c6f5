// CUPTI's records, in the sizes of the version that the double is built as.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "tool.h"

namespace fake {

inline constexpr bool kIsOld = DOUBLE_API_VERSION < 27;

struct Record {
  alignas(8) std::array<std::uint8_t, 216> bytes{};
  std::size_t size = 0;
  std::size_t times_at = 0;  // the offset of the start, which the end follows

  CUpti_ActivityKind kind() const;
};

struct CallId {
  CUpti_CallbackDomain domain;
  CUpti_CallbackId id;
};

// 0 for a kind that the double never writes.
std::size_t record_size(CUpti_ActivityKind kind);
Record work_record(const FakeWork& work);
Record call_record(const FakeCall& call, CallId id);

// As in NVIDIA's headers. Null for an id that they lack.
const char* call_name(CallId id);
std::optional<CallId> find_call(const char* name);

}  // namespace fake
