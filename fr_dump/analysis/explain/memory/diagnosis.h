// A Diagnosis says what has taken a process's memory.
#pragma once

#include "dump/memory_report.h"
#include "fr_dump/analysis/explain/memory/holders.h"

namespace contprof::explain {

struct Diagnosis {
  enum class Kind : std::uint8_t {
    kSteady,    // it simply needs this much
    kLevelled,  // it grew, and then stopped
    kGrowth,
    kSpike,
    kFragmented,
    kCopied,  // a forked worker has written to its parent's pages
    kOthers,  // other processes, or files in /dev/shm
  };

  Kind kind = Kind::kSteady;
  double bytes = 0;
  double seconds = 0;  // that it took
  std::string text{};  // "memory had grown by 6.1 MiB a step for 43 minutes: ..."
  CodePath path{};
  std::vector<std::string> evidence{};
  std::string advice{};
  double age_s = 0;    // of a spike
  double level_s = 0;  // for which nothing has changed since
  double steps = 0;    // that were made while it grew

  bool is_change() const { return kind >= Kind::kGrowth; }
};

// A Refusal is an allocation that failed.
struct Refusal {
  double bytes = 0;  // 0 if unknown
  CodePath path;
};

// `recording` is the process's own, or null.
Diagnosis diagnose(const MemoryReport& report, Recording* recording,
                   const std::optional<Refusal>& refusal);
// What has grown in the process's forks that do not record.
std::optional<Diagnosis> diagnose_forks(const MemoryReport& report);
// What else has taken memory under the process's limit. Nothing if that is little.
std::optional<Diagnosis> diagnose_others(const MemoryReport& report);

// "15.9 GiB of the 16 GiB that its cgroup allows".
std::string use_text(const MemoryReport& report);

}  // namespace contprof::explain
