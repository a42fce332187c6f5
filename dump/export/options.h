#pragma once

#include <cstdint>
#include <string>

namespace contprof {

// What a profile adds up.
enum class Weight : std::uint8_t { kWall, kCpu, kGpu };

struct ExportOptions {
  std::string request;  // the id of the span that a report explains; empty for the trigger's
  Weight weight = Weight::kWall;
};

}  // namespace contprof
