#include "dump/rank_status/stack_tracker.h"

#include <algorithm>
#include <cmath>

namespace contprof {
namespace {

constexpr std::int64_t kLongStuckNs = 1'000'000'000;
// This runs inside the host too, so what it keeps is bounded.
constexpr std::size_t kMostThreadsFollowed = 128;
constexpr std::size_t kMostLevels = 256;
constexpr std::size_t kMostLinesTimed = 1024;
constexpr std::size_t kBusiestLines = 4;

}  // namespace

void StackTracker::follow(Thread& thread, const Event& event) {
  const auto frames = event.stack.last(std::min(event.stack.size(), kMostLevels));
  std::size_t kept = 0;
  while (kept < std::min(frames.size(), thread.stack.size())) {
    Level& level = thread.stack[kept];
    const Frame& frame = frames[kept];
    if (level.at.function != frame.function || level.at.file != frame.file) break;
    ++kept;
    if (level.at.line == frame.line) continue;
    level.at.line = frame.line;
    level.on_line_ns = event.start_ns;
    break;
  }
  thread.stack.resize(kept);
  for (const Frame& frame : frames.subspan(kept)) {
    thread.stack.push_back({{std::string(frame.function), std::string(frame.file), frame.line},
                            event.start_ns,
                            event.start_ns,
                            distance_from_user(frame.file)});
  }
  thread.last_ns = event.end_ns;
}

// The innermost of the frames that are nearest to the user, if possible one entered by then.
std::size_t StackTracker::own_level(const Thread& thread, std::int64_t entered_by_ns) {
  const auto badness = [&](std::size_t i) {
    return std::pair(thread.stack[i].distance, thread.stack[i].entered_ns > entered_by_ns);
  };
  std::size_t best = 0;
  for (std::size_t i = 1; i < thread.stack.size(); ++i) {
    if (badness(i) <= badness(best)) best = i;
  }
  return best;
}

void StackTracker::add_sample(const Event& sample) {
  if (sample.stack.empty()) return;
  const bool matters = sample.tid == tid_ || sample.tid == pid_;
  if (!matters && threads_.size() >= kMostThreadsFollowed && !threads_.contains(sample.tid)) return;
  Thread& thread = threads_[sample.tid];
  if (sample.end_ns < thread.last_ns) return;
  follow(thread, sample);
  last_ns_ = std::max(last_ns_, sample.end_ns);
  if ((sample.flags & kHoldsGil) == 0) {
    thread.gil_since_ns = 0;
  } else if (thread.gil_since_ns == 0) {
    thread.gil_since_ns = sample.start_ns;
  }
  if (!matters || sample.end_ns <= recent_ns_) return;
  const CodeLine& at = thread.stack[own_level(thread, INT64_MAX)].at;
  if (thread.recent_ns.size() < kMostLinesTimed || thread.recent_ns.contains(at)) {
    thread.recent_ns[at] += sample.end_ns - std::max(sample.start_ns, recent_ns_);
  }
}

void StackTracker::add_exception(const Event& mark) {
  if (mark.end_ns < raised_.last_ns) return;
  raised_ = {};
  raised_tid_ = mark.tid;
  follow(raised_, mark);
}

// The sampler holds back a run about as long as those before it, unless it was asked to flush.
bool StackTracker::is_current(const Thread& thread) const {
  const std::int64_t stayed_ns = thread.last_ns - thread.stack.back().on_line_ns;
  return last_ns_ - thread.last_ns <= 4 * std::min(stayed_ns, 4 * kLongStuckNs) + kLongStuckNs;
}

// Autograd's and Gloo's threads make collectives too, but for a thread that runs Python.
std::uint32_t StackTracker::relevant_thread() const {
  const auto caller = threads_.find(tid_);
  if (caller != threads_.end() && is_current(caller->second)) return tid_;
  return threads_.contains(pid_) || threads_.empty() ? pid_ : threads_.begin()->first;
}

StuckFrame StackTracker::stuck_frame_of(const Thread& thread, std::int64_t end_ns) const {
  const std::int64_t long_ago_ns = end_ns - std::min((end_ns - active_ns_) / 2, kLongStuckNs);
  const std::size_t own = own_level(thread, long_ago_ns);
  const Level& level = thread.stack[own];
  StuckFrame stuck;
  stuck.at = level.at;
  if (own + 1 != thread.stack.size()) stuck.inside = thread.stack.back().at;
  stuck.is_moving = level.on_line_ns > long_ago_ns && level.entered_ns <= long_ago_ns;
  const std::int64_t since_ns = stuck.is_moving ? level.entered_ns : level.on_line_ns;
  // Earlier samples are not read from a dump, and may be of earlier calls from the same line.
  const std::int64_t ns = end_ns - std::max(since_ns, std::min(active_ns_, end_ns));
  stuck.ms = std::round(static_cast<double>(ns) / 1e6);
  stuck.holds_gil = thread.gil_since_ns != 0 && thread.gil_since_ns <= long_ago_ns;
  return stuck;
}

void StackTracker::finish(const std::map<std::uint32_t, std::string>& names,
                          RankDigest& digest) const {
  const auto named = [&](const Thread& thread, std::uint32_t tid) {
    StuckFrame stuck = stuck_frame_of(thread, is_current(thread) ? digest.end_ns : thread.last_ns);
    const auto name = names.find(tid);
    stuck.thread = name != names.end() ? name->second : std::to_string(tid);
    return stuck;
  };
  const std::uint32_t relevant = relevant_thread();
  for (const auto& [tid, thread] : threads_) {
    if (tid == relevant) {
      digest.stuck = named(thread, tid);
      std::int64_t all_ns = 1;
      for (const auto& [at, ns] : thread.recent_ns) all_ns += ns;
      for (const auto& [at, ns] : thread.recent_ns) {
        const double share = static_cast<double>(ns) / static_cast<double>(all_ns);
        digest.busiest.push_back({at, std::round(share * 100) / 100});
      }
    } else if (thread.gil_since_ns != 0 && is_current(thread)) {
      if (StuckFrame stuck = named(thread, tid); stuck.holds_gil)
        digest.gil_holder = std::move(stuck);
    }
  }
  std::stable_sort(digest.busiest.begin(), digest.busiest.end(),
                   [](auto& a, auto& b) { return a.share > b.share; });
  digest.busiest.resize(std::min(digest.busiest.size(), kBusiestLines));

  if (raised_.stack.empty() || !digest.has_raised) return;
  if (raised_tid_ != pid_ && raised_tid_ != tid_) {
    digest.life = RankDigest::Life::kAlive;  // only some other thread has ended
    return;
  }
  digest.stuck = named(raised_, raised_tid_);
  digest.stuck->ms = 0;
}

int distance_from_user(std::string_view file) {
  const auto has = [&file](std::string_view part) { return file.find(part) != file.npos; };
  if (has("-packages/torch/") || has("/torch/distributed/") || has("-packages/contprof/")) return 2;
  if (has("/site-packages/") || has("/dist-packages/")) return 1;
  if (file.ends_with(".pyx") && !file.starts_with('/')) return 1;  // where it was built
  const bool is_launcher = has("/bin/") && !file.ends_with(".py");
  if (has("/lib/python3") || has("/lib64/python3") || has("<frozen ") || is_launcher) return 2;
  return file.starts_with('<') ? 1 : 0;  // as multiprocessing's "<string>"
}

}  // namespace contprof
