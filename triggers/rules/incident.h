#pragma once

#include <cstdint>
#include <memory>
#include <tuple>

#include "triggers/rules/rule.h"

namespace contprof {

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
