// This reads what a dump has of memory.
#pragma once

#include "dump/memory_report.h"
#include "fr_dump/input/memory/gpu_snapshot.h"
#include "fr_dump/model/recording.h"

namespace contprof {

struct RecordedMemory {
  // The process's own comes first, if it has one. Each has a history, whose times rise.
  std::vector<MemoryReport> reports;
  std::optional<GpuSnapshot> gpu;

  const MemoryReport* report_of(std::uint32_t pid) const;
};

// An attachment that is damaged is left out.
RecordedMemory read_memory(const Recording& recording);
// Throws BadData.
MemoryReport parse_memory_report(std::string_view json);

}  // namespace contprof
