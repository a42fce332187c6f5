// What fr-dump shows is a list of processes. Each is opened only while it is read, so a
// thousand of them take little more memory, and no more descriptors, than one.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "dump/events.h"
#include "fr_dump/model/coverage.h"

namespace contprof {

// An event stream from files, which gives the same events each time.
class StoredSource : public EventSource {
 public:
  virtual const RecordingInfo& info() const = 0;
  // Damage found on opening, and by the latest read().
  virtual const std::vector<std::string>& warnings() const = 0;
  // Of a stream or a cut.
  virtual std::optional<Extent> extent() const { return std::nullopt; }
  // Reads them, which info() does not.
  virtual std::map<std::string, std::string> attachments() const { return {}; }
  // About how many events a read() gives, for a progress bar. 0 if that is not known.
  virtual std::uint64_t expected_events() const { return 0; }
};

class Process {
 public:
  using Open = std::function<std::unique_ptr<StoredSource>()>;

  // Opens it once, to learn what it is.
  Process(std::string path, Open open);

  // Its file, or the folder of its files.
  const std::string& path() const { return path_; }
  // Without the threads' names.
  const RecordingInfo& info() const { return info_; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  void with_source(const std::function<void(StoredSource&)>& use);
  const std::optional<Extent>& extent() const { return extent_; }
  // For making another process that wraps this one.
  const Open& opener() const { return open_; }

 private:
  void note(const StoredSource& source);

  std::string path_;
  Open open_;
  RecordingInfo info_;
  std::optional<Extent> extent_;
  std::vector<std::string> warnings_;
};

// Puts those that triggered before their peers, and otherwise keeps the order.
void put_triggering_first(std::vector<Process>& processes);

}  // namespace contprof
