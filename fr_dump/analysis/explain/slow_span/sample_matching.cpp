#include "fr_dump/analysis/explain/slow_span/sample_matching.h"

#include <algorithm>

#include "fr_dump/analysis/explain/slow_span/window_data.h"

namespace contprof::explain {

SampleMatcher::Key SampleMatcher::key_at(std::int64_t ns) const {
  if (thread_->loads.at(ns) != nullptr) return {Activity::kLoading, {}};
  if (const Named* op = thread_->op_at(ns)) return {Activity::kOp, op->label->name};
  return {op_gaps_->at(ns) != nullptr ? Activity::kUnrecorded : Activity::kOther, {}};
}

void SampleMatcher::index(const Thread& thread, const IntervalSet& times,
                          const IntervalSet& op_gaps) {
  thread_ = &thread;
  times_ = &times;
  op_gaps_ = &op_gaps;
  for (const Sample& sample : thread.samples.items) {
    if (times.at(sample.taken_ns) != nullptr) samples_[key_at(sample.taken_ns)].push_back(&sample);
  }
}

bool SampleMatcher::is_at_odds(std::int64_t ns, const Sample& own) const {
  const std::int64_t periods = (ns - own.time.begin_ns) / own.period_ns() + 1;
  const std::int64_t next_ns = own.time.begin_ns + periods * own.period_ns() - 1;
  if (ns >= own.uncertain_until() || times_->at(next_ns) == nullptr) return false;
  const Activity then = key_at(ns).first;
  const Activity met = key_at(next_ns).first;
  if (periods > 1 && then != Activity::kOp) return false;
  return then != met && then != Activity::kUnrecorded && met != Activity::kUnrecorded;
}

const Sample* SampleMatcher::at(std::int64_t ns, const Sample& own) const {
  if (!own.is_sparse() && !is_at_odds(ns, own)) return &own;
  const Key key = key_at(ns);
  // Several equal samples in a row also speak for the time between them.
  const bool is_steady = own.count >= 3 * std::uint64_t{own.stride};
  const bool is_in_op = key.first == Activity::kOp;
  if (is_steady && !is_in_op && times_->at(own.taken_ns) == nullptr) return &own;
  if (const Sample* alike = nearest(ns, key)) return alike;
  const bool may_be_in_op = own.is_sparse() ? is_steady : !own.is_blocked();
  return is_in_op && !may_be_in_op ? nullptr : &own;
}

const Sample* SampleMatcher::nearest(std::int64_t ns, const Key& key) const {
  const auto found = samples_.find(key);
  if (found == samples_.end()) return nullptr;
  const std::vector<const Sample*>& alike = found->second;
  const auto next = std::ranges::partition_point(
      alike, [ns](const Sample* sample) { return sample->time.end_ns <= ns; });
  if (next == alike.begin()) return *next;
  const Sample& before = **std::prev(next);
  const bool is_before_nearer =
      next == alike.end() || ns - before.time.end_ns < (*next)->time.begin_ns - ns;
  return is_before_nearer ? &before : *next;
}

}  // namespace contprof::explain
