#include "fr_dump/output/profile/slices.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "fr_dump/model/conventions.h"
#include "fr_dump/output/timeline/trace_writer.h"

namespace contprof::profile {
namespace {

using FrameHead = std::array<std::uint32_t, 2>;  // the line, and the length of the function's name

std::string_view as_bytes(const std::vector<FrameId>& stack) {
  return {reinterpret_cast<const char*>(stack.data()), stack.size() * sizeof(FrameId)};
}

}  // namespace

FrameId Frames::id_of(const Frame& frame) {
  const FrameHead head{frame.line, static_cast<std::uint32_t>(frame.function.size())};
  encoded_.assign(reinterpret_cast<const char*>(head.data()), sizeof head);
  return frames_.intern(encoded_.append(frame.function).append(frame.file));
}

Frame Frames::frame(FrameId id) const {
  const std::string_view encoded = frames_[id];
  FrameHead head{};
  std::memcpy(head.data(), encoded.data(), sizeof head);
  return {encoded.substr(sizeof head, head[1]), encoded.substr(sizeof head + head[1]), head[0]};
}

void PieceCollector::event(const Event& event) {
  ++ordinal_;
  const bool nests = (event.flags & kOverlapping) == 0;
  switch (event.category) {
    case Category::kSample:
      return add_sample(event);
    case Category::kUsage: {
      const double most_ns = static_cast<double>(event.end_ns - event.start_ns);
      const double ns = number_arg(event.args, "cpu_us").value_or(0) * 1e3;
      const auto cpu_ns = static_cast<std::int64_t>(ns > 0 ? std::min(ns, most_ns) : 0);
      return pieces_.add(
          {event.start_ns, event.end_ns, ordinal_, cpu_ns, event.tid, 0, 0, Piece::Kind::kUsage});
    }
    case Category::kKernel:
    case Category::kMemcpy:
    case Category::kMemset:
      return add_work(event);
    case Category::kCudaCall: {
      const GpuLinks::Call* call = links_.call(ordinal_);
      const bool is_inside = call != nullptr && call->nests;
      return add_range(event, is_inside ? Piece::Kind::kOp : Piece::Kind::kOverlapping);
    }
    case Category::kOp:
    case Category::kPythonCall:
    case Category::kGc:
    case Category::kCompile:
      return add_range(event, nests ? Piece::Kind::kOp : Piece::Kind::kOverlapping);
    case Category::kAnnotation:
    case Category::kSpan:
    case Category::kNvtx:
      return add_range(event, nests ? Piece::Kind::kLabel : Piece::Kind::kOverlapping);
    case Category::kStep:
      if (nests) add_range(event, Piece::Kind::kLabel);
      return;
    case Category::kObservation:
    case Category::kCollective:
      return add_range(event, Piece::Kind::kOverlapping);
    case Category::kGap:
      return lacks_.add_gap(event);
    default:
      return;
  }
}

void PieceCollector::add_range(const Event& range, Piece::Kind kind) {
  const FrameId frame = frames_.id_of(range.category == Category::kStep ? "step" : range.name);
  pieces_.add(
      {range.start_ns, range.end_ns, nesting_order(range, ordinal_), 0, range.tid, frame, 0, kind});
}

void PieceCollector::add_work(const Event& event) {
  const GpuLinks::Work* work = links_.work(ordinal_);
  if (work == nullptr) return;
  const FrameId frame = frames_.id_of(kernel_names_.readable(event.name));
  const std::int64_t ns = event.end_ns - event.start_ns;
  if (const GpuLinks::Call* call = links_.launch_of(*work)) {
    pieces_.add({call->start_ns, call->end_ns, call->ordinal, ns, call->tid, frame, 0,
                 Piece::Kind::kLaunch});
  } else {
    pieces_.add({event.start_ns, event.end_ns, 0, ns, kFirstDeviceThread + work->device, frame, 0,
                 Piece::Kind::kOrphan});
  }
}

void PieceCollector::add_sample(const Event& sample) {
  constexpr std::size_t kMostThreadsKept = 4096;
  if (last_stacks_.size() > kMostThreadsKept) last_stacks_.clear();
  std::vector<FrameId> stack;
  if ((sample.flags & kStackCut) != 0) stack.push_back(frames_.id_of("(outer frames missing)"));
  for (const Frame& frame : sample.stack) stack.push_back(frames_.id_of(frame));
  std::vector<FrameId>& last = last_stacks_.try_emplace(sample.tid, stack).first->second;
  const auto count = static_cast<std::int64_t>(
      std::clamp<std::uint64_t>(sample.number / stride_of(sample), 1, INT64_MAX));
  pieces_.add({sample.start_ns, sample.end_ns, ordinal_, (sample.end_ns - sample.start_ns) / count,
               sample.tid, frames_.stacks().intern(as_bytes(stack)),
               frames_.stacks().intern(as_bytes(shared_frames(stack, last))), Piece::Kind::kSample,
               (sample.flags & kOnCpu) != 0});
  last = std::move(stack);
}

// A function that is in both at different lines stays, without a line.
std::vector<FrameId> PieceCollector::shared_frames(std::vector<FrameId> stack,
                                                   const std::vector<FrameId>& other) {
  auto [ours, theirs] = std::mismatch(stack.begin(), stack.end(), other.begin(), other.end());
  if (ours != stack.end() && theirs != other.end()) {
    const Frame here = frames_.frame(*ours);
    const Frame there = frames_.frame(*theirs);
    if (here.function == there.function && here.file == there.file) {
      *ours++ = frames_.id_of(Frame{here.function, here.file, 0});
    }
  }
  stack.erase(ours, stack.end());
  return stack;
}

}  // namespace contprof::profile
