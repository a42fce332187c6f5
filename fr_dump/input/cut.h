// A Cut is a range of time from one dump, or from files of one stream, as a single recording.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "fr_dump/input/frd/reader.h"
#include "fr_dump/model/recording.h"

namespace contprof {

inline constexpr Period kAllTime{0, frd::kLatestTime* frd::kTimeUnitNs};

struct StoredFile {
  std::string path;
  std::uint64_t bytes = UINT64_MAX;  // when it was chosen, if it may grow

  static StoredFile as_it_is_now(const std::string& path);
};

struct NothingInRange : std::runtime_error {
  NothingInRange() : std::runtime_error("the files for that range have just been deleted") {}
};

class Cut final : public StoredSource {
 public:
  // Each lane's files are in order. Those that cannot be read give a warning, unless none can.
  Cut(const std::vector<StoredFile>& files, Period range);

  const RecordingInfo& info() const override { return info_; }
  const std::vector<std::string>& warnings() const override { return warnings_; }
  Coverage coverage() const override { return coverage_; }
  std::map<std::string, std::string> attachments() const override;
  std::uint64_t expected_events() const override { return expected_events_; }
  void read(EventSink& sink) override;

 private:
  struct Part {
    StoredFile file;
    std::optional<Lane> lane;             // if it has only one
    std::unique_ptr<frd::Reader> reader;  // null if it is opened for each use
  };

  void add_info(const frd::Reader& reader);

  static void read_part(const Part& part, Section section, Period time,
                        const frd::Reader::Visitor& visit, frd::Damage& damage,
                        const EventSink& sink);

  std::vector<Part> parts_;
  RecordingInfo info_;
  Coverage coverage_;
  Period edges_;
  std::uint64_t expected_events_ = 0;
  std::vector<std::string> warnings_;
  std::size_t warnings_on_opening_ = 0;
};

// The time that a file is about. A range that it holds can have begun earlier.
Period time_in_file(const frd::Reader& reader);

}  // namespace contprof
