// A LaneStream writes one lane's series of stream files, and never throws. A failure ends the file
// and drops the rest of the round, and the next round tries a new one.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/file.h"
#include "dump/frd/writer.h"
#include "dump/stream/file_name.h"
#include "dump/stream/retention.h"

namespace contprof {

// One pass of the stream over the ring.
struct StreamRound {
  std::string id;  // see StreamFileName
  Period time;
  RecordingInfo info;       // as of its end
  std::vector<Event> open;  // at its end, earliest first
};

// A stream file while it is written. It grows only by whole frames, and a write that fails is
// taken back, so it can be read at any time. Failures throw std::system_error.
class StreamFile final : private Output {
 public:
  StreamFile(Retention& retention, const StreamFileName& name, const StreamRound& round);
  ~StreamFile() override;

  // It is open only during a round. So a deleted file is noticed, and a forked child, which would
  // keep a descriptor for good, seldom has one. False if it is gone.
  bool reopen();
  void begin_round(const StreamRound& round);
  void event(const Event& event);
  // `files` is how many hold the round, this one last, or 0 if they do not hold all of it.
  void end_round(const StreamRound& round, std::uint64_t files);
  void finish(const StreamRound& last);
  void close() { file_.close(); }

  bool is_full() const;
  // Only a file's header can name process groups.
  bool names_groups_of(const StreamRound& round) const { return round.info.groups == groups_; }
  bool is_due(const StreamRound& round) const;
  std::uint64_t bytes() const { return bytes_; }
  std::uint64_t events() const { return events_; }  // that have reached the file

 private:
  using Output::finish;
  void write(std::string_view bytes) override { unsaved_ += bytes; }
  void save();

  Retention& retention_;
  Lane lane_;
  std::string path_;
  FileDescriptor file_;
  std::string unsaved_;
  std::uint64_t bytes_ = 0;
  std::uint64_t events_ = 0;
  std::uint64_t unsaved_events_ = 0;
  std::size_t open_work_hash_ = 0;
  decltype(RecordingInfo::groups) groups_;
  frd::Checkpoint so_far_;  // all of the file's checkpoints together
  frd::Writer writer_;
};

class LaneStream {
 public:
  struct RoundResult {
    std::uint64_t events = 0;  // that reached a file
    std::uint64_t dropped = 0;
    std::uint64_t bytes = 0;
    std::string failure;
    bool remade_folder = false;
  };

  LaneStream(Retention& retention, Lane lane) : retention_(retention), lane_(lane) {}

  // `round` lasts until end_round().
  void begin_round(const StreamRound& round);
  void event(const Event& event);
  RoundResult end_round(bool is_whole);
  // Ends the file, whose latest round was `last`.
  void finish(const StreamRound& last);

 private:
  template <typename Step>
  void attempt(Step step);
  void begin_file();
  void take_stock();

  Retention& retention_;
  Lane lane_;
  std::unique_ptr<StreamFile> file_;
  std::uint64_t next_number_ = 0;
  bool has_had_folder_ = false;
  // How much of the file is in an RoundResult already.
  std::uint64_t counted_events_ = 0;
  std::uint64_t counted_bytes_ = 0;

  const StreamRound* round_ = nullptr;
  std::uint64_t files_in_round_ = 0;
  std::uint64_t offered_ = 0;
  RoundResult outcome_;
};

}  // namespace contprof
