// Every exporter takes these options, and may gzip what it writes.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "dump/output.h"
#include "fr_dump/analysis/incidents/incident.h"

namespace contprof {

// What a profile adds up.
enum class Weight : std::uint8_t { kWall, kCpu, kGpu, kTraced };
inline constexpr std::array<std::string_view, 4> kWeightNames{"wall", "cpu", "gpu", "traced"};

struct ExportOptions {
  std::string request;  // the id of the span that a report explains; empty for the trigger's
  Weight weight = Weight::kWall;
  std::string sql;
  // If not null, the table `findings` is of these, and not of the recordings.
  const std::vector<incidents::Incident>* incidents = nullptr;
  bool to_terminal = false;  // where text must not carry escapes
  void (*warn)(const std::string& message) = [](const std::string& /*message*/) {};
};

// What is gzipped already, as a pprof profile is, passes through.
std::unique_ptr<Output> gzipped(std::unique_ptr<Output> output);

}  // namespace contprof
