// Stream files are named stream-HOST-PID-ID-TIME-NUMBER-LANE.frd. They say enough to choose the
// files for a range of time without opening any, and no dump's name looks like them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "recorder/event.h"

namespace contprof {

struct StreamFileName {
  // Twelve random hexadecimal digits, then four that count the steps of the wall clock.
  static constexpr std::size_t kRandomDigits = 12;

  std::string id;
  std::int64_t begin_ns = 0;  // rounded down to a millisecond
  std::uint64_t number = 0;   // counts the files of this id and lane
  bool continues = false;     // the file before it also has events from after `begin_ns`
  Lane lane = Lane::kOverview;

  std::string spell(const std::string& host, std::uint32_t pid) const;
  static std::optional<StreamFileName> parse(const std::string& name);
};

// Visits the files in a folder that are named as stream files are.
void for_each_stream_file(
    const std::string& folder,
    const std::function<void(const std::string& path, const StreamFileName&)>& visit);

}  // namespace contprof
