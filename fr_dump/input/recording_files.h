#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "fr_dump/input/stream_files.h"
#include "fr_dump/model/input_clock.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/select/time_range.h"

namespace contprof {

namespace kineto {
struct ImportedProcess;
}

// Sorts files into processes: a dump is one, and so are all the files of one stream. A Chrome
// trace is one or several, and is parsed here, once.
class ProcessFiles {
 public:
  explicit ProcessFiles(const std::vector<std::string>& paths);

  // The times that the next two take and give are on this clock.
  const InputClock& clock() const { return clock_; }
  DataTimes times() const;
  // Those with anything in the range, the triggering one first. Throws if there is none.
  std::vector<Process> processes(const std::optional<Period>& range);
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
    std::shared_ptr<const kineto::ImportedProcess> process;
  };

  void import_traces(const std::vector<std::string>& paths);
  void set_clock();
  void add_traces(Period range, std::vector<Process>& processes);
  void add_streams(Period range, std::vector<Process>& processes);
  [[noreturn]] void refuse_empty(Period range) const;

  std::vector<Dump> dumps_;
  std::vector<Trace> traces_;
  std::map<std::string, Stream> streams_;  // by id
  InputClock clock_;
  std::vector<std::string> warnings_;
};

}  // namespace contprof
