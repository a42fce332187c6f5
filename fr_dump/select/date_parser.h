// This reads dates and times of day, as people, `date` and log files write them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace contprof::select {

struct WrittenDate {
  int year = 0;  // each of these three is 0 if it was left out
  int month = 0;
  int day = 0;
  std::optional<int> days_ago;  // for "today" and "yesterday"
  bool has_time = false;
  int second_of_day = 0;
  std::int64_t fraction_ns = 0;
  std::optional<std::int64_t> zone_s;  // east of Greenwich
};

// `text` is in lower case. Throws BadSelection, with a message that goes on from the text as
// subject.
WrittenDate read_written_date(const std::string& text);

}  // namespace contprof::select
