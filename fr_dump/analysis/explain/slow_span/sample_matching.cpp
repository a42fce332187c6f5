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
  op_gaps_ = &op_gaps;
  if (std::ranges::none_of(thread.samples.items, &Sample::is_sparse)) return;
  for (const Sample& sample : thread.samples.items) {
    // Several equal samples in a row also speak for the time between them.
    const bool is_steady = sample.count >= 3 * std::uint64_t{sample.stride};
    if (!is_steady && times.at(sample.taken_ns) == nullptr) continue;
    const Key key = key_at(sample.taken_ns);
    samples_[key].push_back(&sample);
    if (!key.second.empty()) samples_[{key.first, {}}].push_back(&sample);
  }
}

const Sample& SampleMatcher::at(std::int64_t ns, const Sample& own) const {
  if (!own.is_sparse()) return own;
  const Key key = key_at(ns);
  auto found = samples_.find(key);
  if (found == samples_.end()) found = samples_.find({key.first, {}});
  if (found == samples_.end()) return own;
  const std::vector<const Sample*>& alike = found->second;
  const auto next = std::ranges::partition_point(
      alike, [ns](const Sample* sample) { return sample->time.end_ns <= ns; });
  if (next == alike.begin()) return **next;
  const Sample& before = **std::prev(next);
  const bool is_before_nearer =
      next == alike.end() || ns - before.time.end_ns < (*next)->time.begin_ns - ns;
  return is_before_nearer ? before : **next;
}

}  // namespace contprof::explain
