#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace contprof {
namespace tables {
class Query;
}

// What a profile adds up.
enum class Weight : std::uint8_t { kWall, kCpu, kGpu, kTraced };
inline constexpr std::array<std::string_view, 4> kWeightNames{"wall", "cpu", "gpu", "traced"};

struct ExportOptions {
  std::string request;  // the id of the span that a report explains; empty for the trigger's
  Weight weight = Weight::kWall;
  std::shared_ptr<tables::Query> query;
  bool to_terminal = false;  // where text must not carry escapes
  void (*warn)(const std::string& message) = [](const std::string& /*message*/) {};
};

}  // namespace contprof
