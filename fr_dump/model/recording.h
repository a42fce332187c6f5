// A Recording is one process's events, which can be read many times. It is open only while it is
// read, so a thousand of them take little more memory, and no more descriptors, than one.
#pragma once

#include <memory>

#include "fr_dump/model/coverage.h"

namespace contprof {

// A StoredSource is an open recording. It gives the same events each time.
class StoredSource : public EventSource {
 public:
  virtual const RecordingInfo& info() const = 0;
  // These tell of damage found on opening, and by the latest read().
  virtual const std::vector<std::string>& warnings() const = 0;
  virtual Coverage coverage() const { return Coverage::of(info()); }
  // This reads them, which info() does not.
  virtual std::map<std::string, std::string> attachments() const { return {}; }
  // About how many events a read() gives, for a progress bar. 0 if that is not known.
  virtual std::uint64_t expected_events() const { return 0; }
};

class Recording {
 public:
  using Open = std::function<std::unique_ptr<StoredSource>()>;
  // This is called for each read. It may read `source` itself first.
  using MakeStage =
      std::function<std::unique_ptr<EventSink>(EventSink& next, StoredSource& source)>;

  // Opens it once, to learn what it is.
  Recording(std::string path, Open open);

  // Its file, or the folder of its files.
  const std::string& path() const { return path_; }
  // It lacks the threads' names.
  const RecordingInfo& info() const { return info_; }
  const Coverage& coverage() const { return coverage_; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  // Unlike open(), this takes note of the damage that `use` comes upon.
  void with_source(const std::function<void(StoredSource&)>& use);
  std::unique_ptr<StoredSource> open() const { return open_(); }

  // The same recording, with its events passed through a stage, if there is one. `left_out` and
  // `is_filter` are for its CoverageInfo.
  Recording through(const MakeStage& make, const std::string& left_out = {},
                    bool is_filter = false) const;

 private:
  void note(const StoredSource& source);

  std::string path_;
  Open open_;
  RecordingInfo info_;
  Coverage coverage_;
  std::vector<std::string> warnings_;
};

using EventVisitor = std::function<void(const Event&)>;

// These visit at least the overview, and the detail that meets `detail`.
void scan(EventSource& source, Period detail, const EventVisitor& visit);
void scan(Recording& recording, Period detail, const EventVisitor& visit);

BudgetGaps read_budget_gaps(StoredSource& source);

}  // namespace contprof
