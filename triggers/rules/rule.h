// A Rule decides whether a range is trouble. When to dump it is for Incidents to decide.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>

#include "base/clock.h"
#include "dump/recording_info.h"
#include "recorder/ring/notice_queue.h"

namespace contprof {

// How long to wait for a range that has broken a rule to end. Then it counts as a hang.
inline constexpr Ticks kLongestWait = 10 * kTicksPerSecond;

struct RuleTiming {
  Ticks limit;     // no shorter range can break the rule
  Ticks after;     // from the range's end to the dump
  Ticks cooldown;  // from a dump to the rule's next
};

// What a rule holds against its limit.
enum class Measure : std::uint8_t {
  kDuration,
  kDurationForName,  // the limit comes from Activity::baseline
  kTimeWithoutProgress,
  kTimeInCollective,
  kMemory,
  kPace,
  kCounterValue,
};

class Rule {
 public:
  explicit Rule(const RuleTiming& timing) : timing_(timing) {}
  Rule(const Rule&) = delete;
  Rule& operator=(const Rule&) = delete;
  virtual ~Rule() = default;

  const RuleTiming& timing() const { return timing_; }
  TriggerKind kind() const {
    if (measure() == Measure::kTimeInCollective) return TriggerKind::kCollectiveTimeout;
    if (measure() == Measure::kMemory) return TriggerKind::kMemory;
    return measure() == Measure::kTimeWithoutProgress ? TriggerKind::kStall : TriggerKind::kLatency;
  }
  virtual Measure measure() const = 0;
  // Whether it goes by Activity::quiet_limit.
  virtual bool learns_limit() const { return false; }
  // As the user would write it.
  virtual std::string describe() const = 0;
  // kNever if the rule does not watch this range.
  virtual Ticks limit_for(const Activity& range) const = 0;

 private:
  RuleTiming timing_;
};

using RuleId = std::uint64_t;

// One piece of trouble, and every breach that happened before it was dumped.
struct Incident {
  RuleId rule_id = 0;
  std::shared_ptr<const Rule> rule;
  Activity subject;  // the outermost range that broke a rule
  Ticks fired_at = 0;
  Ticks limit = 0;  // the rule's, for this subject
  std::uint64_t merged = 0;
  std::uint64_t suppressed = 0;  // since the incident before
  std::string error{};           // if the subject is a collective that failed
};

// Stays the same when a range is renamed or ends.
using RangeKey = std::tuple<Ticks, std::uint32_t, Category>;
inline RangeKey key_of(const Activity& range) { return {range.start, range.tid, range.category}; }

}  // namespace contprof
