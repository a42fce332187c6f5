#include "fr_dump/output/profile/builder.h"

#include "fr_dump/model/conventions.h"

namespace contprof::profile {

void ProfileBuilder::event(const Event& event) {
  ++ordinal_;
  const bool nests = (event.flags & kOverlapping) == 0;
  switch (event.category) {
    case Category::kSample:
      return add_sample(event);
    case Category::kUsage: {
      const double most_ns = static_cast<double>(event.end_ns - event.start_ns);
      const double ns = number_arg(event.args, "cpu_us").value_or(0) * 1e3;
      const auto cpu_ns = static_cast<std::int64_t>(ns > 0 ? std::min(ns, most_ns) : 0);
      return slices_.add(
          {{time_of(event), ordinal_, event.tid, false}, Kind::kUsage, false, 0, 0, cpu_ns});
    }
    case Category::kKernel:
    case Category::kMemcpy:
    case Category::kMemset:
      return add_work(event);
    case Category::kCudaCall: {
      const GpuLinks::Call* call = links_.call(ordinal_);
      const bool is_inside = call != nullptr && call->nests;
      return add_range(event, is_inside ? Kind::kOp : Kind::kOverlapping);
    }
    case Category::kOp:
    case Category::kPythonCall:
    case Category::kGc:
    case Category::kCompile:
      return add_range(event, nests ? Kind::kOp : Kind::kOverlapping);
    case Category::kAnnotation:
    case Category::kSpan:
    case Category::kNvtx:
      return add_range(event, nests ? Kind::kLabel : Kind::kOverlapping);
    case Category::kStep:
      if (nests) add_range(event, Kind::kLabel);
      return;
    case Category::kObservation:
    case Category::kCollective:
      return add_range(event, Kind::kOverlapping);
    case Category::kGap:
      return missing_.add_gap(event);
    default:
      return;
  }
}

void ProfileBuilder::add_range(const Event& range, Kind kind) {
  const StackTable::Id frame =
      stacks_.frame_id(range.category == Category::kStep ? "step" : range.name);
  slices_.add(
      {{time_of(range), nesting_order(range, ordinal_), range.tid, kind != Kind::kOverlapping},
       kind,
       false,
       frame});
}

void ProfileBuilder::add_work(const Event& event) {
  const GpuLinks::Work* work = links_.work(ordinal_);
  if (work == nullptr) return;
  Item item{{time_of(event), 0, kFirstDeviceThread + work->device, /*nests=*/false}, Kind::kOrphan};
  item.what = stacks_.frame_id(kernel_names_.readable(event.name));
  item.amount = item.time.ns();
  if (const GpuLinks::Call* call = links_.launch_of(*work)) {
    item.time = {call->start_ns, call->end_ns};
    item.order = call->ordinal;
    item.tid = call->tid;
    item.kind = Kind::kLaunch;
  }
  slices_.add(item);
}

void ProfileBuilder::add_sample(const Event& sample) {
  constexpr std::size_t kMostThreadsKept = 4096;
  if (last_stacks_.size() > kMostThreadsKept) last_stacks_.clear();
  std::vector<Frame> frames;
  if ((sample.flags & kStackCut) != 0) frames.push_back({"(outer frames missing)", {}, 0});
  frames.insert(frames.end(), sample.stack.begin(), sample.stack.end());
  const auto [last, is_first] = last_stacks_.try_emplace(sample.tid);
  const StackTable::Id stack = stacks_.stack_id(frames, last->second);
  const std::vector<Frame> before = stacks_.frames(is_first ? stack : last->second);
  last->second = stack;

  // A function that is in both at different lines stays, without a line.
  std::size_t shared = 0;
  while (shared < std::min(frames.size(), before.size()) &&
         is_same_function(frames[shared], before[shared])) {
    Frame& frame = frames[shared];
    if (frame.line == before[shared++].line) continue;
    frame.line = 0;
    break;
  }
  const auto count = static_cast<std::int64_t>(
      std::clamp<std::uint64_t>(sample.number / stride_of(sample), 1, INT64_MAX));
  slices_.add({{time_of(sample), ordinal_, sample.tid, /*nests=*/false},
               Kind::kSample,
               (sample.flags & kOnCpu) != 0,
               stack,
               stacks_.stack_id(std::span(frames).first(shared), stack),
               time_of(sample).ns() / count,
               stride_of(sample),
               last_taken_ns(sample)});
}

}  // namespace contprof::profile
