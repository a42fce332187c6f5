#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "fr_dump/output/timeline/trace_writer.h"

namespace contprof {

// What comes before an event's time. A few hundred of these make up most traces, and
// writing them anew would take half of an export's time.
class ChromeHeads {
 public:
  // From the new line to the key of the time. Valid until the next call.
  std::string_view of(char phase, std::string_view category, std::string_view name,
                      TraceTrack track);

 private:
  struct Head {
    char phase = 0;
    TraceTrack track;
    std::string category;
    std::string name;
    std::string text;
  };

  static constexpr std::size_t kKept = 2048;

  std::vector<Head> recent_ = std::vector<Head>(kKept);  // by hash
  Head long_one_;
};

}  // namespace contprof
