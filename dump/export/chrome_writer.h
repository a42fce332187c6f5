#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "dump/json.h"
#include "dump/output.h"
#include "dump/recording.h"

namespace contprof {

struct ChromeTrack {
  std::uint32_t pid;
  std::uint32_t tid;
};

// The syntax of a Chrome trace: one event a line. Each of the event methods leaves the
// event open, for the caller to add fields and then call done().
class ChromeWriter {
 public:
  explicit ChromeWriter(Output& output) : output_(output) {}

  // Times are written relative to `base_ns`. Viewers parse them as doubles, in which epoch
  // microseconds would lose their fractions.
  void begin(std::int64_t base_ns);
  // What is added to the times of the events that follow.
  void shift_by(std::int64_t ns) { shift_ns_ = ns; }
  // Closes the list of events, and leaves the outer object open.
  Json& end_events(const std::optional<RankInfo>& place);
  void finish();

  Json& point(std::string_view phase, std::string_view category, std::string_view name,
              ChromeTrack track, std::int64_t ns);
  Json& slice(std::string_view category, std::string_view name, ChromeTrack track,
              std::int64_t start_ns, std::int64_t end_ns);
  void done();

  template <typename T>
  void metadata(std::string_view name, ChromeTrack track, std::string_view key, const T& value) {
    point("M", {}, name, track, base_ns_ - shift_ns_)
        .key("args")
        .open('{')
        .field(key, value)
        .close('}');
    done();
  }

 private:
  Output& output_;
  std::string buffer_;
  Json json_{buffer_};
  std::int64_t base_ns_ = 0;
  std::int64_t shift_ns_ = 0;
};

}  // namespace contprof
