// A SampleMatcher finds the sample that speaks for a time between two samples.
//
// A sample stands for milliseconds in which the thread has been in and out of ops. It only shows
// what was going on at its own instant. So time inside an op takes the nearest sample that met an
// op of that name, and time between ops the nearest that met none. At the full rate, that is done
// only if the next sample met another kind of activity.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "fr_dump/model/interval_set.h"

namespace contprof::explain {

struct Sample;
struct Thread;

class SampleMatcher {
 public:
  // All three must be in order, and stay as they are. `times` are those that were read.
  void index(const Thread& thread, const IntervalSet& times, const IntervalSet& op_gaps);
  // `own` is the sample that stands for that time. Null in an op that no sample has met.
  const Sample* at(std::int64_t ns, const Sample& own) const;

 private:
  enum class Activity : std::uint8_t { kOther, kOp, kLoading, kUnrecorded };
  using Key = std::pair<Activity, std::string_view>;  // with an op's name

  Key key_at(std::int64_t ns) const;
  bool is_at_odds(std::int64_t ns, const Sample& own) const;
  const Sample* nearest(std::int64_t ns, const Key& key) const;

  const Thread* thread_ = nullptr;
  const IntervalSet* times_ = nullptr;
  const IntervalSet* op_gaps_ = nullptr;
  std::map<Key, std::vector<const Sample*>> samples_;  // in order
};

}  // namespace contprof::explain
