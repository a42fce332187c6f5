#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace contprof {
namespace tables {
class Query;
}

// What a profile adds up.
enum class Weight : std::uint8_t { kWall, kCpu, kGpu };

struct ExportOptions {
  std::string request;  // the id of the span that a report explains; empty for the trigger's
  Weight weight = Weight::kWall;
  std::shared_ptr<tables::Query> query;
};

}  // namespace contprof
