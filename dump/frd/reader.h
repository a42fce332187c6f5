#pragma once

#include <string>
#include <vector>

#include "dump/frd/format.h"
#include "dump/frd/frames.h"
#include "dump/process.h"
#include "recorder/file.h"

namespace contprof::frd {

// A dump as an event stream. A damaged file gives what is readable, and warnings.
class Reader final : public StoredSource {
 public:
  // Throws FormatError if not even the header can be read.
  explicit Reader(FileDescriptor file);

  const RecordingInfo& info() const override { return info_; }
  void read(EventSink& sink) override;
  const std::vector<std::string>& warnings() const override { return warnings_; }

 private:
  bool read_footer();
  void rebuild_index(std::uint64_t offset);

  FileDescriptor file_;
  FrameReader frames_;
  RecordingInfo info_;
  std::vector<IndexEntry> index_;
  std::vector<std::string> warnings_;
  std::size_t warnings_on_opening_ = 0;  // the others come from the latest read()
};

// These throw std::runtime_error, which names the file and the mend.
std::unique_ptr<Reader> open_dump(const std::string& path);
RecordingInfo read_header(const std::string& path);

}  // namespace contprof::frd
