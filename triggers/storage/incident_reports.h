// IncidentReports has a child process explain each incident, and passes on what comes back. The
// child waits for the dumps, writes the incident's file, and leaves an IncidentNotice in a ring of
// the job. Nothing here waits for it.
#pragma once

#include <map>

#include "recorder/ring/control_block.h"
#include "triggers/storage/dump_command.h"

namespace contprof {

// A PathListener is told of a finished file, on a thread of the recorder's. It must not wait.
using PathListener = void (*)(const std::string& path);
inline std::atomic<PathListener> incident_listener{nullptr};  // on_incident as a function
inline std::atomic<PathListener> report_listener{nullptr};
// This has kHasMetrics and kServesRequests, as far as they are true of this process.
inline std::atomic<std::uint32_t> report_interest{0};

struct IncidentCounts {
  std::map<std::string, std::uint64_t> by_cause;  // of those that this process has reported
  std::uint64_t skipped = 0;
  std::uint64_t failed = 0;
};

class IncidentReports {
 public:
  // Call it on a thread of the program's.
  IncidentReports(bool explains, const std::string& on_incident, const std::string& job);

  void set_explains(bool on) { explains_.store(on); }
  // `path` is for the incident's file. `room` is how much memory is left, if that is known.
  void explain(const std::string& path, std::optional<std::int64_t> room);
  // Takes the notice that has come for the dump folder, and notes which children have ended.
  void poll(ControlBlock& control_block, const std::string& folder);
  IncidentCounts counts() const;

 private:
  // The reason for skipping an incident, or nothing.
  std::string_view admit(std::optional<std::int64_t> room);
  void reap();
  void pass_on(const IncidentNotice& notice, const std::string& folder);

  std::atomic<bool> explains_;
  DumpCommand command_;
  std::vector<std::string> environment_ = environment_for_children();
  std::string program_;
  mutable std::mutex mutex_;
  std::list<DetachedProcess> children_;
  Ticks allowance_spent_until_ = -kNever;
  IncidentCounts counts_;
};

}  // namespace contprof
