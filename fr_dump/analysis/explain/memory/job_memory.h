// A JobMemory is what the recordings of an incident have of memory, and which of their processes
// has taken it.
#pragma once

#include "fr_dump/analysis/explain/common/failures.h"
#include "fr_dump/analysis/explain/memory/diagnosis.h"
#include "fr_dump/input/memory/reports.h"

namespace contprof::explain {

class JobMemory {
 public:
  struct Process {
    Recording* recording;  // its own, or its parent's
    MemoryReport report;
    std::optional<GpuSnapshot> gpu;

    bool has_own_recording() const { return recording->info().pid == report.pid; }
  };

  // It reads a bounded number of those on the same host as `first`.
  JobMemory(std::span<Recording> recordings, Recording& first);

  const std::vector<Process>& processes() const { return processes_; }
  const Process* find(std::uint32_t pid) const;
  // Under an rlimit, only the subject can be to blame. Otherwise any process can, unless
  // `is_alone`.
  Diagnosis diagnose(const Process& subject, const std::optional<Refusal>& refusal,
                     bool is_alone) const;

 private:
  std::vector<Process> processes_;
};

// Gives the finding its cause's line, size, evidence and advice, and appends the diagnosis to its
// summary.
void add_diagnosis(const Diagnosis& diagnosis, Finding& finding);

// The failure's finding, with what memory had to do with it.
Finding finding_with_memory(std::span<Recording> recordings, const Failure& failure);

}  // namespace contprof::explain
