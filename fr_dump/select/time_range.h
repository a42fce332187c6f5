#pragma once

#include <functional>
#include <optional>
#include <string>

#include "fr_dump/model/coverage.h"
#include "fr_dump/select/time_flag.h"

namespace contprof {

// What typed times can be relative to.
struct DataTimes {
  Period all;
  std::int64_t end_ns = 0;      // of what was recorded last
  std::int64_t trigger_ns = 0;  // for a stream, its end
};

// --since, --until and --last. Both functions throw BadTime.
class TypedRange {
 public:
  using Text = std::optional<std::string>;

  TypedRange() = default;
  TypedRange(const Text& since, const Text& until, const Text& last);

  bool is_given() const { return since_ || until_ || last_ns_; }
  // Calls `look` only if it has to, and once at most.
  Period resolve(const std::function<DataTimes()>& look) const;

 private:
  std::optional<TypedTime> since_;
  std::optional<TypedTime> until_;
  std::optional<std::int64_t> last_ns_;
};

// " --since ... --until ...", for a shell.
std::string as_arguments(const Period& range);

}  // namespace contprof
