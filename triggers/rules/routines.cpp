#include "triggers/rules/routines.h"

#include <algorithm>
#include <utility>

#include "recorder/pace/phases.h"
#include "recorder/ring/duration_history.h"

namespace contprof {
namespace {
namespace routine {

constexpr std::uint64_t kTimesToLearn = 2;
constexpr Ticks kMuchWorse = 3;
constexpr std::size_t kMostKinds = 64;
constexpr std::uint64_t kStepsOfStartUp = 3;
// These two are for work that is not known to end at all.
constexpr Ticks kLongestStartUpQuiet = 600 * kTicksPerSecond;
constexpr Ticks kLongestCompilation = 1800 * kTicksPerSecond;
constexpr Ticks kUsualStepsInAStall = 10;
// For the first checkpoint, and for a rank whose peer will report its own hang.
constexpr Ticks kPatience = 6;

double overlap(const std::map<std::size_t, double>& a, const std::map<std::size_t, double>& b) {
  double sum = 0;
  for (const auto& [line, share] : a) {
    if (const auto same = b.find(line); same != b.end()) sum += std::min(share, same->second);
  }
  return sum;
}

}  // namespace routine
}  // namespace

Ticks Routines::Record::limit() const { return routine::kMuchWorse * longest; }

// One freak must not make all later ones routine.
void Routines::Record::add(Ticks length) {
  longest =
      std::max(longest, ++count <= routine::kTimesToLearn ? length : std::min(length, limit()));
}

Routines::Record& Routines::record_of(std::map<std::string, Record>& records,
                                      const std::string& name) {
  if (records.size() == routine::kMostKinds && !records.contains(name))
    records.erase(
        std::ranges::min_element(records, {}, [](auto& one) { return one.second.count; }));
  return records[name];
}

bool Routines::is_part(Category category, bool is_request, bool has_steps) {
  if (category == Category::kStep || is_request) return false;
  return has_steps || category != Category::kSpan;
}

void Routines::note_common(const Status& status, Activity& range) const {
  range.is_part =
      !pace::is_phase(range.category, range.args) &&
      is_part(range.category, pace::is_of_request(range.category, range.args), status.has_steps);
  range.is_expected = range.start <= compiled_until_;
}

void Routines::note_open(const Status& status, const ExemptIntervals& exempt,
                         std::vector<Activity>& open) {
  bool waits_for_ranks = false;
  bool is_busy = false;
  for (const Activity& range : open) {
    const bool compiles = range.category == Category::kCompile &&
                          status.time - range.start < routine::kLongestCompilation;
    if (compiles) compiled_until_ = status.time;
    if (status.time - range.start < kTicksPerSecond) continue;
    waits_for_ranks |= range.category == Category::kCollective;
    is_busy |= compiles || (pace::is_phase(range.category, range.args) && !range.has_left_loop);
  }
  keeps_ranks_waiting_ = status.learns_stall_limits && is_busy && !waits_for_ranks;
  if (compiled_until_ == status.time || (waits_for_ranks && status.a_rank_is_slow))
    excused_until_ = status.time;

  std::map<RangeKey, Quiet> before = std::exchange(quiet_now_, {});
  for (Activity& range : open) {
    note_common(status, range);
    const bool is_known =
        pace::is_step_or_phase(range.category, range.args) || range.baseline.ceiling != 0;
    if (!status.learns_stall_limits || !is_known || range.end - range.advanced < kTicksPerSecond)
      continue;
    Quiet quiet{range.name, range.advanced};
    if (const auto same = before.find(key_of(range));
        same != before.end() && same->second.since == range.advanced) {
      quiet = std::move(before.extract(same).mapped());
    }
    if (excused_until_ == status.time) continue;
    const Ticks limit = quiet_limit_of(range, quiet, waits_for_ranks);
    const Ticks since = std::max(range.advanced, excused_until_);
    range.quiet_limit = limit + since - range.advanced;
    if (range.category == Category::kStep && range.baseline.count < routine::kStepsOfStartUp) {
      range.quiet_limit += routine::kLongestStartUpQuiet - kLongestWait;
      continue;
    }
    // A hang that ends must not make all later ones routine.
    quiet.length = std::min(exempt.counted_time({since, range.end}), limit);
    quiet_now_.emplace(key_of(range), std::move(quiet));
  }
  for (const auto& [key, quiet] : before) {
    Record& record = record_of(quiets_, quiet.name);
    record.longest = std::max(record.longest, quiet.length);
    ++record.count;
  }
}

Ticks Routines::quiet_limit_of(const Activity& range, Quiet& quiet, bool waits_for_ranks) {
  const bool is_phase = pace::is_phase(range.category, range.args);
  const Ticks least = std::max(kLongestWait, routine::kUsualStepsInAStall * range.baseline.usual);
  // It is read once, just before it would be a stall.
  if (!quiet.is_read && range.end - range.advanced > least / 10 * 9 &&
      pace::is_step_or_phase(range.category, range.args)) {
    const Pause pause = read_pause_(range.tid, {range.advanced, range.end});
    quiet.is_at_routine_work = (is_phase || pause.routine_share > 0.5) && pause.working_share > 0.1;
    quiet.is_read = true;
  }
  const auto known = quiets_.find(range.name);
  return std::max(quiet.is_at_routine_work || waits_for_ranks ? routine::kPatience * least : least,
                  known != quiets_.end() ? known->second.limit() : 0);
}

void Routines::note_ended(const Status& status, const ExemptIntervals& exempt,
                          std::vector<Activity>& ended) {
  for (Activity& range : ended) {
    note_common(status, range);
    const Ticks length = exempt.counted_time({range.start, range.end});
    if (pace::is_phase(range.category, range.args)) {
      Record& record = record_of(phases_, range.name);
      if (record.count >= routine::kTimesToLearn) {
        range.baseline = {
            record.longest,
            std::max(record.limit(), record.longest + DurationHistory::kSmallestExcess),
            record.count};
      }
      if (range.baseline.ceiling != 0 && length > range.baseline.ceiling)
        range.is_expected |= 2 * read_pause_(range.tid, {range.start, range.end}).waited > length;
      if (range.start > compiled_until_) record.add(length);
    } else if (range.category == Category::kStep && range.baseline.ceiling != 0 &&
               length > range.baseline.ceiling) {
      note_pause(range, length);
    }
  }
}

void Routines::note_pause(Activity& step, Ticks length) {
  Pause pause = read_pause_(step.tid, {step.start, step.end});
  const auto likeness = [&pause](const KnownPause& one) {
    return routine::overlap(pause.shares, one.shares);
  };
  auto known = std::ranges::max_element(pauses_, {}, likeness);
  if (known == pauses_.end() || likeness(*known) < 0.5) {
    if (pauses_.size() == routine::kMostKinds) {
      pauses_.erase(std::ranges::min_element(pauses_, {}, [](const KnownPause& one) {
        return std::pair(one.record.count >= routine::kTimesToLearn, one.seen_at);
      }));
    }
    known = pauses_.insert(pauses_.end(), {std::move(pause.shares), {}});
  }
  const bool is_learnt = known->record.count >= routine::kTimesToLearn;
  const bool looks_routine = pause.routine_share > 0.4 || pause.begins_epoch || step.has_more_ops;
  // A late rank judges itself. Any long run has long collections, and if they last, the slowdown
  // rule reports them.
  step.is_expected |=
      2 * pause.waited > length - step.baseline.usual || (looks_routine && !is_learnt);
  if (is_learnt) step.routine = known->record.limit();
  known->record.add(length);
  known->seen_at = step.end;
}

}  // namespace contprof
