// Follows each wait into the thread, process or rank that it was for.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/analysis/explain/slow_span/examination.h"

namespace contprof::causes {

class Inquest {
 public:
  explicit Inquest(std::span<Process> processes) : processes_(processes) {}

  // Largest first. `found` is of that process.
  std::vector<Finding> findings_of(Process& process, const Examination& found);

 private:
  Finding follow(Process& process, const Examination& found, const Share& share);
  std::optional<Finding> top_finding(Process& process, const Examination& found);
  bool into_thread(Process& process, const Examination& found, const Share& share, Finding& wait);
  bool into_server(Process& process, const Examination& found, const Share& share, Finding& wait);
  void into_workers(Process& process, const Share& share, Finding& wait);
  void into_ranks(Process& process, const Examination& found, const Share& share, Finding& wait);

  // Whether a wait can lead there without going in a circle.
  bool is_new(const Process& process) const;
  // What to add to a time of one to get the other's.
  static std::int64_t shift_between(const Process& from, const Process& to);
  static Times shifted(Times times, std::int64_t ns);
  static std::string name_of(const Process& process);
  // Makes the wait's finding point at what was behind it.
  static void point_at(const Finding& behind, const std::string& who, Finding& wait);

  std::span<Process> processes_;
  std::vector<const Process*> trail_;
};

}  // namespace contprof::causes
