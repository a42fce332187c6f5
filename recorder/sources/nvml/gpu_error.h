// These are the errors that a GPU reports, and what each usually means.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace contprof::nvml {

// Whose fault an error usually is. The later ones explain the earlier ones that come with them.
enum class Origin : std::uint8_t { kUnknown, kProgram, kDriver, kHardware };

struct ErrorKind {
  std::string_view meaning;
  Origin origin;
  bool is_fatal;  // work on the GPU has failed, or the GPU needs a reset
};

struct GpuError {
  int device;
  unsigned xid;  // 0 if it has none
  ErrorKind kind;
  std::uint64_t count = 1;
};

ErrorKind kind_of_xid(unsigned xid);
// Writes its mark.
void record(const GpuError& error);
// A sentence for the dump that it triggers.
std::string describe(const GpuError& error);

}  // namespace contprof::nvml
