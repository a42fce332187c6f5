#include "fr_dump/output/profile/sweep.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace contprof::profile {

Sweep::Sweep(Frames& frames, Charge charge)
    : frames_(frames),
      charge_(std::move(charge)),
      overlapping_heading_(frames.id_of("(overlapping)")),
      orphan_heading_(frames.id_of("(launch not recorded)")),
      no_stack_(frames.id_of("(no stack)")) {}

void Sweep::add(const Piece& piece) {
  // A launch belongs inside its call, even one that takes no time.
  if (piece.kind != Piece::Kind::kLaunch || piece.start_ns != now_ns_) advance_to(piece.start_ns);
  switch (piece.kind) {
    case Piece::Kind::kUsage:
      usage_ = piece;
      return;
    case Piece::Kind::kSample:
      charge_sampled();
      sample_ = piece;
      return;
    case Piece::Kind::kLabel:
    case Piece::Kind::kOp:
      return open(piece);
    case Piece::Kind::kOverlapping:
      return charge_apart(overlapping_heading_, piece.what,
                          {.traced_ns = piece.end_ns - piece.start_ns, .calls = 1});
    case Piece::Kind::kOrphan:
      return charge_apart(orphan_heading_, piece.what, {.gpu_ns = piece.amount, .calls = 1});
    case Piece::Kind::kLaunch:
      append_frame(merged(open_.size(), python_stack_now()), piece.what);
      return charge_(merged_, {.gpu_ns = piece.amount, .calls = 1});
  }
}

void Sweep::finish() {
  advance_to(INT64_MAX);
  charge_sampled();
  merged_.clear();
  append_frame(merged_, no_stack_);
  if (unseen_.cpu_ns != 0) charge_(merged_, std::exchange(unseen_, {}));
  sample_ = usage_ = {};
  now_ns_ = 0;
}

void Sweep::advance_to(std::int64_t ns) {
  for (close_ended(); now_ns_ < ns; close_ended()) {
    std::int64_t next_ns = open_.empty() ? ns : std::min(ns, open_.back().end_ns);
    if (now_ns_ < sample_.end_ns) next_ns = std::min(next_ns, sample_.end_ns);
    if (now_ns_ < usage_.end_ns) next_ns = std::min(next_ns, usage_.end_ns);
    spend_until(next_ns);
    now_ns_ = next_ns;
  }
}

void Sweep::spend_until(std::int64_t ns) {
  const std::int64_t spent_ns = ns - now_ns_;
  if (!open_.empty()) open_.back().own.traced_ns += spent_ns;
  if (now_ns_ < sample_.end_ns) {
    // A sample cannot tell which line ran a range that is shorter than the time between samples.
    const auto is_long = [this](const OpenRange& range) {
      return range.end_ns - range.start_ns >= sample_.amount;
    };
    const std::size_t depth =
        std::partition_point(open_.begin(), open_.end(), is_long) - open_.begin();
    if (depth != sampled_depth_) charge_sampled();
    sampled_depth_ = depth;
    sampled_.wall_ns += spent_ns;
    if (sample_.on_cpu) sampled_.cpu_ns += spent_ns;
    return;
  }
  if (!open_.empty()) open_.back().own.wall_ns += spent_ns;
  if (now_ns_ < usage_.end_ns) {
    const double share =
        static_cast<double>(usage_.amount) / static_cast<double>(usage_.end_ns - usage_.start_ns);
    const auto used_by = [&](std::int64_t moment_ns) {
      return std::llround(share * static_cast<double>(moment_ns - usage_.start_ns));
    };
    (open_.empty() ? unseen_ : open_.back().own).cpu_ns += used_by(ns) - used_by(now_ns_);
  } else if (!open_.empty()) {
    open_.back().own.cpu_ns += spent_ns;
  }
}

void Sweep::open(const Piece& range) {
  constexpr std::size_t kDeepest = 1024;
  if (open_.size() == kDeepest) return;  // its time goes to the range around it
  OpenRange inner{range.start_ns, range.end_ns, 0, {.calls = 1}};
  if (!open_.empty()) {
    inner.end_ns = std::min(inner.end_ns, open_.back().end_ns);
    inner.labels = open_.back().labels;
  }
  if (range.kind == Piece::Kind::kLabel && inner.labels == open_.size()) ++inner.labels;
  open_.push_back(inner);
  append_frame(open_stack_, range.what);
}

void Sweep::close_ended() {
  while (!open_.empty() && open_.back().end_ns <= now_ns_) {
    if (open_.size() == sampled_depth_) charge_sampled();
    charge_(open_stack_, open_.back().own);
    open_.pop_back();
    open_stack_.resize(open_.size() * sizeof(FrameId));
  }
}

void Sweep::charge_sampled() {
  if (sampled_.wall_ns != 0) {
    if (merged(sampled_depth_, sample_.what).empty()) append_frame(merged_, no_stack_);
    charge_(merged_, std::exchange(sampled_, {}));
  }
  sampled_depth_ = 0;
}

// A sample is taken at its end, so until the first of a run its stack may have been another.
TextStore::Id Sweep::python_stack_now() const {
  if (now_ns_ >= sample_.end_ns) return 0;
  return now_ns_ - sample_.start_ns < sample_.amount ? sample_.steady : sample_.what;
}

void Sweep::charge_apart(FrameId heading, FrameId frame, const ProfileValues& values) {
  merged_.clear();
  append_frame(merged_, heading);
  append_frame(merged_, frame);
  charge_(merged_, values);
}

std::string& Sweep::merged(std::size_t depth, TextStore::Id python_stack) {
  const std::string_view ranges(open_stack_.data(), depth * sizeof(FrameId));
  const std::size_t above = depth == 0 ? 0 : open_[depth - 1].labels * sizeof(FrameId);
  return merged_.assign(ranges.substr(0, above))
      .append(frames_.stacks()[python_stack])
      .append(ranges.substr(above));
}

}  // namespace contprof::profile
