// A rank logs its digest as one line, since dumps are scattered over hosts but logs are collected.
#pragma once

#include <optional>
#include <string>

#include "dump/rank_status/digest_builder.h"

namespace contprof {

// The line's first key. Its value is the version of the line's format.
inline constexpr std::string_view kDigestKey = "contprof_digest";
inline constexpr int kDigestVersion = 1;
// With "contprof: " and a newline it is within PIPE_BUF, so ranks that share a pipe never mix.
inline constexpr std::size_t kLongestDigestLine = 4000;

// One line of JSON. It leaves out history, and then whole channels, until it fits.
std::string digest_line(const RankDigest& digest);

// Watches a dump being written, and passes its events on to `next` if there is one.
class DigestLogger final : public EventSink {
 public:
  explicit DigestLogger(EventSink* next) : next_(next) {}

  void begin(const RecordingInfo& info) override;
  void section(Section section) override;
  void event(const Event& event) override;
  void end(const RecordingInfo& info) override;

  // Says the line, if the process is a rank.
  void log() noexcept;
  // The same where no file could be written, and the line is all there will be.
  void log_without_dump(EventSource& source, const RecordingInfo& info) noexcept;

 private:
  EventSink* next_;
  std::optional<DigestBuilder> builder_;
  bool has_begun_ = false;
};

}  // namespace contprof
