#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dump/cut/cut.h"
#include "dump/cut/typed_range.h"
#include "dump/process.h"
#include "dump/stream/file_name.h"

namespace contprof {

namespace kineto {
struct ImportedProcess;
}

// Sorts files into processes: a dump is one, and so are all the files of one stream. A Chrome
// trace is one or several, and is parsed here, once.
class ProcessFiles {
 public:
  explicit ProcessFiles(const std::vector<std::string>& paths);

  DataTimes times() const;
  // Those with anything in the range, the triggering one first. Throws if there is none.
  std::vector<Process> processes(const std::optional<Period>& range);
  // About streams and traces that had to be left out.
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  struct NamedFile {
    std::string path;
    StreamFileName name;
  };
  struct Stream {
    std::array<std::vector<NamedFile>, kLanes.size()> lanes;  // in order

    std::int64_t begin_ns() const;
    std::optional<std::int64_t> end_ns() const;
    std::vector<StoredFile> files_for(Period range) const;
  };

  struct Trace {
    std::string path;
    std::shared_ptr<const kineto::ImportedProcess> process;
  };

  void import_traces(const std::vector<std::string>& paths);
  void add_traces(Period range, std::vector<Process>& processes);
  void add_streams(Period range, std::vector<Process>& processes);
  [[noreturn]] void refuse_empty(Period range) const;

  std::vector<std::string> dumps_;
  std::vector<Trace> traces_;
  std::map<std::string, Stream> streams_;  // by id
  std::vector<std::string> warnings_;
};

}  // namespace contprof
