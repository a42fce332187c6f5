// A TimeRange is what --since, --until and --last come to.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "fr_dump/input/recording_files.h"
#include "fr_dump/select/date_parser.h"

namespace contprof::select {

// Seconds as nanoseconds, up to about a century.
std::int64_t bounded_ns(double seconds);

// A moment as someone typed it. Without a zone it is in local time.
class TimeFlag {
 public:
  enum class Kind : std::uint8_t {
    kFixed,
    kOffset,     // from the trigger
    kRecurring,  // it lacks the date, or the year
  };

  // Throws BadSelection, which names the option.
  TimeFlag(const std::string& option, const std::string& text);

  Kind kind() const { return kind_; }
  // Of a fixed time or an offset.
  std::int64_t ns() const { return ns_; }
  // Of a recurring one.
  std::int64_t last_by(std::int64_t ns) const { return occurrence(ns, -1); }
  std::int64_t first_after(std::int64_t ns) const { return occurrence(ns, 1); }
  // Throws BadSelection if the local clock shows the time that gave `ns` twice, or skips it.
  void refuse_if_ambiguous(std::int64_t ns) const;

 private:
  void read(const std::string& text);
  bool read_relative(const std::string& text);
  bool read_epoch(std::string_view text);
  std::int64_t occurrence(std::int64_t ns, int direction) const;

  std::string as_typed_;
  Kind kind_ = Kind::kFixed;
  std::int64_t ns_ = 0;
  std::optional<WrittenDate> written_;
};

// --since, --until and --last. Both functions throw BadSelection.
class TimeRange {
 public:
  using Text = std::optional<std::string>;

  TimeRange() = default;
  TimeRange(const Text& since, const Text& until, const Text& last);

  bool is_given() const { return since_ || until_ || last_ns_; }
  // Calls `look` only if it has to, and once at most.
  Period resolve(const std::function<DataTimes()>& look) const;

 private:
  std::optional<TimeFlag> since_;
  std::optional<TimeFlag> until_;
  std::optional<std::int64_t> last_ns_;
};

// " --since ... --until ...", for a shell.
std::string as_arguments(const Period& range);

}  // namespace contprof::select
