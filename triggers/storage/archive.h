// The Archive puts dumps in the dump folder, with all that goes with that: the name, dump_max,
// on_dump, the counts and the line on stderr. Any of the recorder's own threads may use it.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "dump/events.h"
#include "recorder/ring/control_block.h"
#include "triggers/storage/dump_command.h"
#include "triggers/storage/incident_reports.h"

namespace contprof {

struct DumpSettings {
  std::string folder;
  std::uint64_t max_bytes = 0;
  mode_t mode = 0;
  bool explains = false;
};

struct DumpCounts {
  std::uint64_t written = 0;
  std::uint64_t failed = 0;
  std::uint64_t deleted = 0;
  std::map<std::string, std::uint64_t> by_kind;  // of those written
  std::string last_path;
};

inline std::atomic<PathListener> dump_listener{nullptr};
// The same from one run of a program to the next, and for no other program. Not 0.
inline std::atomic<std::uint64_t> dump_listener_id{0};

class Archive {
 public:
  Archive(DumpSettings settings, const std::string& on_dump, std::string job = {},
          const std::string& on_incident = {})
      : on_dump_(on_dump),
        job_(std::move(job)),
        command_("on_dump", on_dump),
        reports_(settings.explains, on_incident, job_),
        settings_(std::move(settings)) {}

  void configure(DumpSettings settings);
  DumpSettings settings() const;
  // The dump's path. Empty if there is none, and then stderr has said why.
  std::string store(EventSource& source, const RecordingInfo& info, EventSink* observer = nullptr);
  // The same for another process's ring. If that is another program's, the dump goes to its
  // folder, and waits there for its on_dump.
  std::string store_for(const ControlBlock& theirs, EventSource& source, const RecordingInfo& info);
  // Has the incident of a dump in this archive explained. See IncidentReports::explain().
  void explain(const std::string& dump, const RecordingInfo& info,
               std::optional<std::int64_t> room);
  // The same for this program's last crash on this host, if that has no explanation. A container
  // that ends takes the explaining child with it.
  void explain_last_crash(const std::string& program);
  // Gives on_dump those that other programs have left here for it.
  void take_up_waiting_dumps();
  Destination destination() const;
  void count_failure();
  DumpCounts counts() const;
  DumpCommand& command() { return command_; }
  IncidentReports& reports() { return reports_; }
  IncidentCounts incident_counts() const { return reports_.counts(); }

 private:
  bool is_ours(const Destination& theirs, const std::string& job) const;
  void run_on_dump(const std::string& path);
  void report_failure(const std::string& folder, const std::exception& error);

  std::string on_dump_;
  std::string job_;
  DumpCommand command_;
  IncidentReports reports_;
  mutable std::mutex mutex_;  // never held across a call to the disk
  DumpSettings settings_;
  DumpCounts counts_;
  std::string last_failure_;
  std::int64_t last_name_ns_ = 0;
};

}  // namespace contprof
