// This is the half of ProfileBuilder that goes through the sorted slices.
#include <cmath>

#include "fr_dump/output/profile/builder.h"

namespace contprof::profile {
namespace {

// Only a crafted file has centuries to add up.
void add_up(std::int64_t& total, std::int64_t more) { total += std::min(more, INT64_MAX - total); }

}  // namespace

// A ThreadSweep adds up the stacks of one thread.
class ProfileBuilder::ThreadSweep {
 public:
  ThreadSweep(StackTable& stacks, const RecordingInfo& info, std::string thread, const Visit& visit)
      : stacks_(stacks), info_(info), thread_(std::move(thread)), visit_(visit) {}

  void begin(Item& item);
  void elapse(Period time);
  void end();
  void finish();

 private:
  using Ids = std::vector<StackTable::Id>;
  struct OpenRange {
    std::int64_t ns;
    std::size_t labels;  // how many of the ranges down to here go above the Python frames
    ProfileValues own;
  };

  std::int64_t weight_from(std::int64_t ns) const;
  void spend(Period time);
  void charge_sampled();
  // The outermost `depth` ranges, with a Python stack among them.
  Ids& merged(std::size_t depth, StackTable::Id python_stack);
  void charge(const Ids& stack, const ProfileValues& more);
  void flush();

  StackTable& stacks_;
  const RecordingInfo& info_;
  std::string thread_;
  const Visit& visit_;
  std::vector<OpenRange> open_;
  Ids open_frames_;
  Item sample_;  // the latest of each
  Item usage_;
  ProfileValues sampled_;  // not yet charged to sample_ and the first sampled_depth_ ranges
  std::size_t sampled_depth_ = 0;
  ProfileValues unseen_;
  Ids merged_;
  StringMap<ProfileValues> totals_;  // by the bytes of their frames' ids
  std::size_t bytes_ = 0;
};

void ProfileBuilder::ThreadSweep::begin(Item& item) {
  constexpr std::size_t kDeepest = 1024;
  if (item.kind == Kind::kUsage) {
    usage_ = item;
  } else if (item.kind == Kind::kSample) {
    charge_sampled();
    sample_ = item;
  } else if (item.kind == Kind::kOverlapping) {
    charge(merged_ = {stacks_.frame_id("(overlapping)"), item.what},
           {.traced_ns = item.time.ns(), .calls = 1});
  } else if (item.kind == Kind::kOrphan) {
    charge(merged_ = {stacks_.frame_id("(launch not recorded)"), item.what},
           {.gpu_ns = item.amount, .calls = 1});
  } else if (item.kind == Kind::kLaunch) {
    // A sample is taken at its end, so until the first of a run its stack may have been another.
    const std::int64_t into_ns = item.time.begin_ns - sample_.time.begin_ns;
    const StackTable::Id python = into_ns < sample_.amount ? sample_.steady : sample_.what;
    merged(open_.size(), into_ns < sample_.time.ns() ? python : 0).push_back(item.what);
    charge(merged_, {.gpu_ns = item.amount, .calls = 1});
  } else if (open_.size() == kDeepest) {
    item.nests = false;  // its time goes to the range around it
  } else {
    std::size_t labels = open_.empty() ? 0 : open_.back().labels;
    if (item.kind == Kind::kLabel && labels == open_.size()) ++labels;
    open_.push_back({std::min(item.time.ns(), open_.empty() ? INT64_MAX : open_.back().ns),
                     labels,
                     {.calls = 1}});
    open_frames_.push_back(item.what);
  }
}

void ProfileBuilder::ThreadSweep::elapse(Period time) {
  while (time.begin_ns < time.end_ns) {
    Period part = time;
    for (const std::int64_t end_ns : {sample_.time.end_ns, usage_.time.end_ns}) {
      if (end_ns > part.begin_ns) part.end_ns = std::min(part.end_ns, end_ns);
    }
    spend(part);
    time.begin_ns = part.end_ns;
  }
}

// A sparse sample shows only its own instant, so all of its time goes to the ranges that were open
// then. This gives the time that the run's samples from `ns` on stand for.
std::int64_t ProfileBuilder::ThreadSweep::weight_from(std::int64_t ns) const {
  if (ns <= sample_.time.begin_ns) return sample_.time.ns();
  if (ns > sample_.taken_ns || sample_.amount == 0) return 0;
  const std::int64_t later = (sample_.taken_ns - ns) / sample_.amount;
  return std::min(later * sample_.amount, sample_.time.ns() - sample_.amount) + sample_.amount;
}

void ProfileBuilder::ThreadSweep::spend(Period time) {
  if (!open_.empty()) open_.back().own.traced_ns += time.ns();
  if (time.begin_ns < sample_.time.end_ns) {
    // A sample cannot tell which line ran a range that is shorter than the time between samples.
    const auto is_long = [this](const OpenRange& range) {
      return range.ns >= sample_.amount / sample_.stride;
    };
    const std::size_t depth = std::ranges::partition_point(open_, is_long) - open_.begin();
    if (depth != sampled_depth_) charge_sampled();
    sampled_depth_ = depth;
    const std::int64_t ns =
        sample_.stride == 1 ? time.ns() : weight_from(time.begin_ns) - weight_from(time.end_ns);
    sampled_.wall_ns += ns;
    if (sample_.on_cpu) sampled_.cpu_ns += ns;
    return;
  }
  if (!open_.empty()) open_.back().own.wall_ns += time.ns();
  if (time.begin_ns < usage_.time.end_ns) {
    const double share = static_cast<double>(usage_.amount) / static_cast<double>(usage_.time.ns());
    const auto used_by = [&](std::int64_t ns) {
      return std::llround(share * static_cast<double>(ns - usage_.time.begin_ns));
    };
    (open_.empty() ? unseen_ : open_.back().own).cpu_ns +=
        used_by(time.end_ns) - used_by(time.begin_ns);
  } else if (!open_.empty()) {
    open_.back().own.cpu_ns += time.ns();
  }
}

void ProfileBuilder::ThreadSweep::end() {
  if (open_.size() == sampled_depth_) charge_sampled();
  charge(open_frames_, open_.back().own);
  open_.pop_back();
  open_frames_.pop_back();
}

void ProfileBuilder::ThreadSweep::finish() {
  charge_sampled();
  if (unseen_.cpu_ns != 0) charge({}, unseen_);
  flush();
}

void ProfileBuilder::ThreadSweep::charge_sampled() {
  if (sampled_.wall_ns != 0)
    charge(merged(sampled_depth_, sample_.what), std::exchange(sampled_, {}));
  sampled_depth_ = 0;
}

ProfileBuilder::ThreadSweep::Ids& ProfileBuilder::ThreadSweep::merged(std::size_t depth,
                                                                      StackTable::Id python_stack) {
  const auto above = static_cast<std::ptrdiff_t>(depth == 0 ? 0 : open_[depth - 1].labels);
  const std::span<const StackTable::Id> python = stacks_.frame_ids(python_stack);
  merged_.assign(open_frames_.begin(), open_frames_.begin() + static_cast<std::ptrdiff_t>(depth));
  merged_.insert(merged_.begin() + above, python.begin(), python.end());
  return merged_;
}

void ProfileBuilder::ThreadSweep::charge(const Ids& stack, const ProfileValues& more) {
  constexpr std::size_t kMostBytes = std::size_t{32} << 20;
  constexpr std::size_t kBytesPerEntry = 128;
  if (bytes_ > kMostBytes) flush();
  const std::string_view key(reinterpret_cast<const char*>(stack.data()),
                             stack.size() * sizeof stack[0]);
  ProfileValues& total = find_or_make(totals_, key, [&] {
    bytes_ += key.size() + kBytesPerEntry;
    return ProfileValues();
  });
  add_up(total.wall_ns, more.wall_ns);
  add_up(total.cpu_ns, more.cpu_ns);
  add_up(total.gpu_ns, more.gpu_ns);
  add_up(total.traced_ns, more.traced_ns);
  add_up(total.calls, more.calls);
}

void ProfileBuilder::ThreadSweep::flush() {
  std::vector<std::pair<std::string_view, const ProfileValues*>> sorted;
  for (const auto& [stack, values] : totals_) sorted.emplace_back(stack, &values);
  std::sort(sorted.begin(), sorted.end());
  std::vector<Frame> frames;
  for (const auto& [stack, values] : sorted) {
    frames.clear();
    for (std::size_t at = 0; at < stack.size(); at += sizeof(StackTable::Id)) {
      StackTable::Id id = 0;
      std::memcpy(&id, &stack[at], sizeof id);
      frames.push_back(stacks_.frame(id));
    }
    if (frames.empty()) frames.push_back({"(no stack)", {}, 0});
    visit_({info_, thread_, frames, *values});
  }
  totals_ = StringMap<ProfileValues>();
  bytes_ = 0;
}

void ProfileBuilder::finish(const RecordingInfo& info, const Visit& visit) {
  std::map<std::string, int> namesakes;
  for (const auto& [tid, name] : info.threads) ++namesakes[name];
  std::uint32_t tid = 0;
  std::unique_ptr<ThreadSweep> sweep;
  const auto begin = [&](Item& item) {
    if (sweep == nullptr || tid != item.tid) {
      if (sweep != nullptr) sweep->finish();
      tid = item.tid;
      std::string name = tid >= kFirstDeviceThread
                             ? "GPU " + std::to_string(tid - kFirstDeviceThread)
                             : thread_name(info, tid);
      if (namesakes[name] > 1) name += " [" + std::to_string(tid) + "]";
      sweep = std::make_unique<ThreadSweep>(stacks_, info, std::move(name), visit);
    }
    sweep->begin(item);
  };
  slices_.drain(
      begin, [&sweep](Period time) { sweep->elapse(time); },
      [&sweep](const Item&) { sweep->end(); });
  if (sweep != nullptr) sweep->finish();
}

}  // namespace contprof::profile
