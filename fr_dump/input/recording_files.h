// RecordingFiles sorts files into recordings. A dump is one, and so are all the files of one
// stream. A Chrome trace is one or several, and is parsed here, once.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "fr_dump/input/chrome_trace/imported_trace.h"
#include "fr_dump/input/stream_files.h"
#include "fr_dump/model/job_clock.h"
#include "fr_dump/model/recording.h"

namespace contprof {

// DataTimes are what the times on a command line can be relative to.
struct DataTimes {
  Period all;
  std::int64_t end_ns = 0;      // of what was recorded last
  std::int64_t trigger_ns = 0;  // for a stream, its end
};

class RecordingFiles {
 public:
  explicit RecordingFiles(const std::vector<std::string>& paths);

  // The times that the next two take and give are on this clock.
  const JobClock& clock() const { return clock_; }
  DataTimes times() const;
  // Those with anything in the range, the triggering one first. Throws if there is none.
  std::vector<Recording> processes(const std::optional<Period>& range);
  // About streams and traces that had to be left out.
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  struct Dump {
    std::string path;
    RecordingInfo whose;  // only its host, pid and rank
  };
  struct Stream {
    StreamFiles files;
    RecordingInfo whose;
  };
  struct Trace {
    std::string path;
    std::shared_ptr<const chrome_trace::ImportedProcess> process;
  };

  void import_traces(const std::vector<std::string>& paths);
  void set_clock();
  // An open end stays open.
  Period own_range(const RecordingInfo& whose, Period range) const;
  void add_traces(Period range, std::vector<Recording>& processes);
  void add_streams(Period range, std::vector<Recording>& processes);
  [[noreturn]] void refuse_empty(Period range) const;

  std::vector<Dump> dumps_;
  std::vector<Trace> traces_;
  std::map<std::string, Stream> streams_;  // by id
  JobClock clock_;
  std::vector<std::string> warnings_;
};

}  // namespace contprof
