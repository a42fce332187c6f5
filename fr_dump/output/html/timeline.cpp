#include "fr_dump/output/html/timeline.h"

#include <algorithm>

#include "base/text.h"

namespace contprof::html {
namespace {

using Role = TimelineTrack::Role;

constexpr std::size_t kMostSlices = 80'000;
constexpr std::size_t kSliceTextBytes = 300;
constexpr auto kIsHeavier = [](const Timeline::Slice& a, const Timeline::Slice& b) {
  return a.weight > b.weight;
};

std::string_view state_name(Flags flags) {
  if ((flags & kWaitsForCpu) != 0) return "CPU wait";
  if ((flags & kWaitsForGil) != 0) return "GIL wait";
  if ((flags & kHoldsGil) != 0) return "holds the GIL";
  return (flags & kOnCpu) != 0 ? "runs without the GIL" : "blocked";
}

}  // namespace

TimelineBuilder::TimelineBuilder(Period focus, std::uint32_t tid)
    : focus_(focus), tid_(tid), frames_([this](const FrameSlice& frame) {
        const std::string label = frame_label({frame.function, frame.file, frame.line});
        keep({Category::kSample, 0, frame.tid, frame.start_ns, frame.end_ns, 0, label, {}, {}},
             {process_, frame.tid, 0, Role::kStack});
      }) {}

void TimelineBuilder::begin_process(std::int64_t shift_ns) { shift_ns_ = shift_ns; }

void TimelineBuilder::add(const Event& event) {
  switch (event.category) {
    case Category::kCounter:
    case Category::kUsage:
    case Category::kTask:
    case Category::kNativeStack:
    case Category::kGpuSync:
      return;
    case Category::kSample: {
      frames_.add(event);
      Event state = event;
      state.name = state_name(event.flags);
      return keep(state, {process_, event.tid, 0, Role::kState});
    }
    default:
      keep(event, track_of(event));
  }
}

TimelineTrack TimelineBuilder::track_of(const Event& event) const {
  if (is_on_device(event.category)) return {process_, event.tid, device_of(event), Role::kStream};
  if (event.category == Category::kGap) return {process_, 0, 0, Role::kGaps};
  if (event.category == Category::kCollective) return {process_, 0, 0, Role::kCollectives};
  if (is_step(event)) return {process_, event.tid, 0, Role::kSteps};
  if (event.category == Category::kPythonCall) return {process_, event.tid, 0, Role::kStack};
  const bool overlaps = (event.flags & kOverlapping) != 0 && event.category != Category::kCudaCall;
  return {process_, event.tid, 0, overlaps ? Role::kOverlapping : Role::kThread};
}

void TimelineBuilder::keep(const Event& event, const TimelineTrack& track) {
  ++timeline_.of;
  const Period time = time_of(event).shifted(shift_ns_);
  const double length = std::max(focus_.seconds(), 1e-6);
  const double distance = std::max({0.0, Period{time.end_ns, focus_.begin_ns}.seconds(),
                                    Period{focus_.end_ns, time.begin_ns}.seconds()});
  const double seconds = event.category == Category::kMark ? length / 100 : time.seconds();
  const bool is_favoured = process_ == 0 && (track.tid == tid_ || track.role >= Role::kCollectives);
  const double weight = (std::min(seconds, length + distance) + 1e-9) / (length + distance) *
                        (is_favoured ? Timeline::kFavour : 1);
  if (weight <= timeline_.weight_left_out) return;

  // A mangled name is of no use once it is cut.
  const bool is_mangled = event.category == Category::kKernel && event.name.starts_with("_Z");
  std::string name(cut_utf8(event.name, is_mangled ? 4 * kSliceTextBytes : kSliceTextBytes));
  if (event.category == Category::kStep) name = "step " + std::to_string(event.number);
  timeline_.slices.push_back({weight, timeline_.of, time, track, event.category,
                              (event.flags & kUnfinished) != 0, std::move(name),
                              std::string(event.args.substr(0, kSliceTextBytes))});
  if (timeline_.slices.size() >= kMostSlices * 3 / 2) prune();
}

void TimelineBuilder::prune() {
  std::vector<Timeline::Slice>& slices = timeline_.slices;
  if (slices.size() <= kMostSlices) return;
  std::nth_element(slices.begin(), slices.begin() + kMostSlices, slices.end(), kIsHeavier);
  timeline_.weight_left_out = slices[kMostSlices].weight;
  slices.resize(kMostSlices);
}

void TimelineBuilder::end_process(const RecordingInfo& info) {
  frames_.finish();
  prune();
  for (const Timeline::Slice& slice : timeline_.slices) {
    const TimelineTrack& track = slice.track;
    if (track.process != process_ || track.role >= Role::kCollectives) continue;
    const auto [thread, is_new] = timeline_.threads.try_emplace({process_, track.tid});
    if (is_new) thread->second = thread_name(info, track.tid);
  }
  ++process_;
}

Timeline TimelineBuilder::finish() {
  std::stable_sort(timeline_.slices.begin(), timeline_.slices.end(), kIsHeavier);
  KernelNames names;
  for (Timeline::Slice& slice : timeline_.slices) {
    if (!is_on_device(slice.category)) continue;
    slice.name = std::string(cut_utf8(names.readable(slice.name), kSliceTextBytes));
  }
  return std::move(timeline_);
}

}  // namespace contprof::html
