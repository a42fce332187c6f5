#pragma once

#include <string>
#include <string_view>

#include "recorder/clock.h"
#include "recorder/notice_queue.h"

namespace contprof {

// How long to wait for a range that has broken a rule to end. Then it counts as a hang.
inline constexpr Ticks kLongestWait = 10 * kTicksPerSecond;

struct RuleTiming {
  Ticks limit;     // no shorter range can break the rule
  Ticks after;     // from the range's end to the dump
  Ticks cooldown;  // from a dump to the rule's next
};

// Decides whether a range is trouble. When to dump it is for Incidents to decide.
class Rule {
 public:
  explicit Rule(const RuleTiming& timing) : timing_(timing) {}
  Rule(const Rule&) = delete;
  Rule& operator=(const Rule&) = delete;
  virtual ~Rule() = default;

  const RuleTiming& timing() const { return timing_; }
  // Trigger::kind.
  virtual std::string_view kind() const = 0;
  // As the user would write it.
  virtual std::string describe() const = 0;
  // `duration` leaves out the time that is accounted for already.
  virtual bool is_broken_by(const Activity& range, Ticks duration) const = 0;

 private:
  RuleTiming timing_;
};

}  // namespace contprof
