// A Reader gives a dump or a stream file as an event stream. A damaged file gives what is readable,
// and warnings.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "dump/frd/format.h"
#include "dump/frd/frames.h"
#include "fr_dump/model/recording.h"

namespace contprof::frd {

// Events that could not be read.
struct Damage {
  std::uint64_t damaged = 0;
  std::uint64_t unknown = 0;
  std::uint64_t gpu_allowance = 100'000;  // grows with the bytes read; beyond it all is damage

  void report(CoverageInfo& coverage, std::vector<std::string>& warnings) const;
};

class Reader final : public StoredSource {
 public:
  using Visitor = std::function<void(const Event&)>;

  // Throws FormatError if not even the header can be read. `part` keeps a growing file as it was,
  // or is a member of a merged one.
  explicit Reader(FileDescriptor file, FilePart part = {});

  const RecordingInfo& info() const override { return info_; }
  void read(EventSink& sink) override;
  const std::vector<std::string>& warnings() const override { return warnings_; }
  // Leaves out those that are damaged.
  std::map<std::string, std::string> attachments() const override;
  bool has_attachment(const std::string& name) const { return attachments_.contains(name); }
  std::uint64_t expected_events() const override { return events_in({INT64_MIN, INT64_MAX}); }
  // Of the blocks that meet it.
  std::uint64_t events_in(Period time) const;

  // Of a stream file or a saved cut. Its losses, sources and threads are in info().
  const std::optional<Checkpoint>& checkpoint() const { return checkpoint_; }
  // Decompresses only the blocks that have events in `time`, and that `sink` wants.
  void read_part(Section section, Period time, const Visitor& visit, Damage& damage,
                 const EventSink& sink) const;

 private:
  bool read_footer();
  void rebuild_index(std::uint64_t offset);
  void take_from_checkpoint();
  template <typename Enter, typename Visit>
  void read_block(const IndexEntry& entry, Damage& damage, Enter enter, Visit visit) const;

  FileDescriptor file_;
  FrameReader frames_;
  RecordingInfo info_;
  std::optional<Checkpoint> checkpoint_;
  std::vector<IndexEntry> index_;
  std::map<std::string, std::uint64_t> attachments_;  // name -> offset
  std::vector<std::string> warnings_;
  std::size_t warnings_on_opening_ = 0;  // the others come from read()
  Damage worst_;
};

// These throw std::runtime_error, which names the file and the mend.
std::unique_ptr<Reader> open_dump(const std::string& path, std::uint64_t limit = UINT64_MAX);
RecordingInfo read_header(const std::string& path);

// The content of one of a dump's attachments. Throws std::runtime_error, which names those that
// there are.
std::string read_attachment(const std::string& path, const std::string& name);

}  // namespace contprof::frd
