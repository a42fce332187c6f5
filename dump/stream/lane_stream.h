#pragma once

#include <memory>
#include <string>

#include "dump/stream/stream_file.h"

namespace contprof {

// One lane's series of files. A failure ends the file and drops the rest of the round, and the
// next round tries a new one. Nothing here throws.
class LaneStream {
 public:
  struct Outcome {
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
  Outcome end_round(bool is_whole);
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
  // How much of the file is in an Outcome already.
  std::uint64_t counted_events_ = 0;
  std::uint64_t counted_bytes_ = 0;

  const StreamRound* round_ = nullptr;
  std::uint64_t files_in_round_ = 0;
  std::uint64_t offered_ = 0;
  Outcome outcome_;
};

}  // namespace contprof
