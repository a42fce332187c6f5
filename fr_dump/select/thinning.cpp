#include "fr_dump/select/thinning.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/text.h"
#include "fr_dump/model/conventions.h"

namespace contprof::select {
namespace {

// Levels are a double's exponent and first bits, so they order as the worths do.
constexpr int kLevelShift = 52 - 10;
constexpr double kLeastWorth = 1.0 / 4096;
constexpr double kMostWorth = 0x1p44;
// Within the focus too, what is nearer to the trigger goes last.
constexpr double kMomentShare = 1.0 / 16;
// What is shorter than this counts as this long, so that distance still tells such events apart.
constexpr double kShortestNs = 16;

constexpr std::size_t level_of_worth(double worth) {
  return (std::bit_cast<std::uint64_t>(std::clamp(worth, kLeastWorth, kMostWorth)) -
          std::bit_cast<std::uint64_t>(kLeastWorth)) >>
         kLevelShift;
}

double worth_of_level(std::size_t level) {
  return std::bit_cast<double>((std::uint64_t{level} << kLevelShift) +
                               std::bit_cast<std::uint64_t>(kLeastWorth));
}

constexpr std::size_t kTopLevel = level_of_worth(kMostWorth) + 1;

double gap_between(Period a, Period b) {
  return static_cast<double>(
      std::max<std::int64_t>({a.begin_ns - b.end_ns, b.begin_ns - a.end_ns, 0}));
}

// Samples all count the same: a hole in a thread's stacks would split every frame around it, and
// make the trace larger.
double counted_ns(const Event& event) {
  switch (event.category) {
    case Category::kMark:
    case Category::kCounter:
    case Category::kUsage:
    case Category::kTask:
      return 1e5;
    case Category::kSample:
      return 1e6;
    case Category::kNativeStack:
      return 1e8;
    default:
      return std::max(static_cast<double>(event.end_ns - event.start_ns), kShortestNs);
  }
}

// At this distance a slice has to be twice as long to stay.
double doubling_ns(double reach_ns) { return std::clamp(reach_ns / 100, 1e5, 3e9); }

}  // namespace

class Thinning::Scale {
 public:
  Scale(const RecordingInfo& info, Focus focus, double reach_ns)
      : focus_(focus), doubling_ns_(doubling_ns(reach_ns)) {
    const std::optional<Subject>& subject = info.trigger.subject;
    if (!subject) return;
    // The header's times can differ from the event's by the rounding of either.
    constexpr std::int64_t kSlackNs = 1000;
    const std::int64_t begin_ns = std::max(subject->start_ns, info.begin_ns);
    const std::int64_t end_ns = std::min(subject->end_ns, info.end_ns);
    if (begin_ns > end_ns) return;
    const std::int64_t slack_ns = std::min(kSlackNs, (end_ns - begin_ns) / 4);
    slow_ = {begin_ns + slack_ns, end_ns - slack_ns};
    slow_tid_ = subject->tid;
  }

  std::size_t level_of(const Event& event) const {
    if (event.start_ns <= slow_.begin_ns && event.end_ns >= slow_.end_ns &&
        event.tid == slow_tid_ && is_slice(event.category)) {
      return kTopLevel;
    }
    const Period time = time_of(event);
    const double distance =
        gap_between(time, focus_.time) + kMomentShare * gap_between(time, focus_.moment);
    return level_of_worth(counted_ns(event) / (1 + distance / doubling_ns_));
  }

 private:
  Focus focus_;
  double doubling_ns_;
  Period slow_ = kAnyTime;  // which no event is around
  std::uint32_t slow_tid_ = 0;
};

namespace {

class ThinningStage final : public ForwardingSink {
 public:
  ThinningStage(EventSink& next, const Thinning::Scale& scale, std::size_t level)
      : ForwardingSink(next), scale_(scale), level_(level) {}

  void event(const Event& event) override {
    if (scale_.level_of(event) >= level_) next().event(event);
  }

 private:
  Thinning::Scale scale_;
  std::size_t level_;
};

}  // namespace

Focus Focus::of_trigger(const RecordingInfo& info, const JobClock& clock) {
  const Trigger& trigger = info.trigger;
  const Period moment{trigger.time_ns, trigger.time_ns};
  return {clock.to_job(info, trigger.subject ? moment.hull(trigger.subject->time()) : moment),
          clock.to_job(info, moment)};
}

Thinning::Thinning(std::span<Recording> processes, const JobClock& clock, Focus focus)
    : processes_(processes), clock_(clock), focus_(focus), kept_(kTopLevel + 1) {
  // A cut need not hold the trigger.
  const RecordingInfo& info = processes.front().info();
  const Period first = clock.to_job(info, info.time());
  for (std::int64_t* ns : {&focus_.time.begin_ns, &focus_.time.end_ns, &focus_.moment.begin_ns,
                           &focus_.moment.end_ns}) {
    *ns = std::max(std::min(*ns, first.end_ns), first.begin_ns);
  }
  for (const std::int64_t edge_ns : {first.begin_ns, first.end_ns}) {
    reach_ns_ = std::max(reach_ns_, gap_between({edge_ns, edge_ns}, focus_.moment));
  }
  for (Recording& process : processes) {
    const Scale scale = scale_of(process.info());
    scan(process, kAnyTime, [&](const Event& event) { ++kept_[scale.level_of(event)]; });
  }
  std::partial_sum(kept_.rbegin(), kept_.rend(), kept_.rbegin());
}

Thinning::Scale Thinning::scale_of(const RecordingInfo& info) const {
  return {info, {clock_.to_own(info, focus_.time), clock_.to_own(info, focus_.moment)}, reach_ns_};
}

std::size_t Thinning::level_for(double events) const {
  const auto found = std::partition_point(kept_.begin(), kept_.end() - 1, [events](auto kept) {
    return static_cast<double>(kept) > events;
  });
  return static_cast<std::size_t>(found - kept_.begin());
}

std::string Thinning::dropped_at(std::size_t level) const {
  const std::string count = fmt::format("{} of {} events", kept_[0] - kept_[level], kept_[0]);
  if (kept_[level] == kept_.back()) return count + ", all but any slow span";
  const double near_s = worth_of_level(level) / 1e9;
  const double far_s = near_s * (1 + reach_ns_ / doubling_ns(reach_ns_));
  return fmt::format("{}: slices under {} at the trigger, rising to about {} at {} from it", count,
                     format_seconds(near_s), format_seconds(far_s),
                     format_seconds(reach_ns_ / 1e9));
}

std::vector<Recording> Thinning::thinned(std::size_t level, const std::string& left_out) const {
  std::vector<Recording> processes;
  for (const Recording& process : processes_) {
    processes.push_back(process.through(
        [scale = scale_of(process.info()), level](EventSink& next, auto&) {
          return std::make_unique<ThinningStage>(next, scale, level);
        },
        left_out, /*is_filter=*/true));
  }
  return processes;
}

}  // namespace contprof::select
