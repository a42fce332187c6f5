#include "fr_dump/model/clipper.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "fr_dump/model/conventions.h"
#include "recorder/args.h"

namespace contprof {

void Clipper::event(const Event& event) {
  if (event.start_ns >= range_.begin_ns && event.end_ns <= range_.end_ns) return sink_.event(event);
  if (event.end_ns <= range_.begin_ns || event.start_ns >= range_.end_ns) return;
  if (event.start_ns > range_.begin_ns || event.end_ns < range_.end_ns || !event.stack.empty()) {
    return clip(event);
  }
  spanning_.push_back({event, std::string(event.name), std::string(event.args)});
}

// Those that span the whole range come out with the same times, so only their order can tell a
// viewer which is inside which. They arrive innermost first.
void Clipper::flush() {
  std::ranges::stable_sort(spanning_, {}, [](const Spanning& range) {
    return std::pair(range.event.start_ns, -range.event.end_ns);
  });
  for (Spanning& range : spanning_) {
    range.event.name = range.name;
    range.event.args = range.args;
    clip(range.event);
  }
  spanning_.clear();
}

void Clipper::clip(Event event) {
  const Period whole = time_of(event);
  const bool marks_start = whole.begin_ns < range_.begin_ns;
  const bool marks_end = whole.end_ns > range_.end_ns;
  event.start_ns = std::max(whole.begin_ns, range_.begin_ns);
  event.end_ns = std::min(whole.end_ns, range_.end_ns);
  if (marks_end) event.flags |= kUnfinished;
  if (event.category == Category::kSample) {
    const double share = time_of(event).seconds() / whole.seconds();
    event.number = std::llround(std::clamp(share * static_cast<double>(event.number), 1.0, 1e12));
  }

  // It may have been cut before.
  ArgsBuilder marks;
  if (marks_start && !has_arg(event, kClippedStart)) marks.add(kClippedStart, true);
  if (marks_end && !has_arg(event, kClippedEnd)) marks.add(kClippedEnd, true);
  const std::string args = std::string(event.args).append(marks.bytes());
  event.args = args;
  sink_.event(event);
}

}  // namespace contprof
