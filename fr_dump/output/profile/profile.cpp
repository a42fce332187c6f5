#include "fr_dump/output/profile/profile.h"

#include <algorithm>
#include <cstring>

#include "fr_dump/output/profile/sweep.h"
#include "fr_dump/output/timeline/tracks.h"

namespace contprof::profile {
namespace {

// Only a crafted file has centuries to add up.
void add_up(std::int64_t& total, std::int64_t more) { total += std::min(more, INT64_MAX - total); }

// Adds up one thread's stacks at a time.
class StackTotals {
 public:
  StackTotals(const RecordingInfo& info, const Frames& frames,
              const std::function<void(const ProfileEntry&)>& visit)
      : info_(info), frames_(frames), visit_(visit) {
    for (const auto& [tid, name] : info.threads) ++namesakes_[name];
  }

  void begin_thread(std::uint32_t tid) {
    flush();
    thread_ = tid >= kFirstDeviceThread ? "GPU " + std::to_string(tid - kFirstDeviceThread)
                                        : thread_name(info_, tid);
    if (namesakes_[thread_] > 1) thread_ += " [" + std::to_string(tid) + "]";
  }

  void add(std::string_view stack, const ProfileValues& more) {
    constexpr std::size_t kMostBytes = std::size_t{32} << 20;
    constexpr std::size_t kBytesPerEntry = 128;
    if (bytes_ > kMostBytes) flush();
    ProfileValues& total = find_or_make(totals_, stack, [&] {
      bytes_ += stack.size() + kBytesPerEntry;
      return ProfileValues();
    });
    add_up(total.wall_ns, more.wall_ns);
    add_up(total.cpu_ns, more.cpu_ns);
    add_up(total.gpu_ns, more.gpu_ns);
    add_up(total.traced_ns, more.traced_ns);
    add_up(total.calls, more.calls);
  }

  void flush() {
    std::vector<std::pair<std::string_view, const ProfileValues*>> sorted;
    for (const auto& [stack, values] : totals_) sorted.emplace_back(stack, &values);
    std::sort(sorted.begin(), sorted.end());
    std::vector<Frame> frames;
    for (const auto& [stack, values] : sorted) {
      frames.clear();
      for (std::size_t at = 0; at < stack.size(); at += sizeof(FrameId)) {
        FrameId id = 0;
        std::memcpy(&id, &stack[at], sizeof id);
        frames.push_back(frames_.frame(id));
      }
      visit_({info_, thread_, frames, *values});
    }
    totals_ = StringMap<ProfileValues>();
    bytes_ = 0;
  }

 private:
  const RecordingInfo& info_;
  const Frames& frames_;
  const std::function<void(const ProfileEntry&)>& visit_;
  std::map<std::string, int> namesakes_;
  std::string thread_;
  StringMap<ProfileValues> totals_;
  std::size_t bytes_ = 0;
};

void profile_one(StoredSource& source, Lacks& lacks,
                 const std::function<void(const ProfileEntry&)>& visit) {
  Frames frames;
  SpillSorter<Piece> pieces;
  {
    const GpuLinks links(source);
    PieceCollector collector(links, frames, pieces, lacks);
    lacks.begin(source);
    source.read(collector);
    lacks.end(source.info());
  }
  StackTotals totals(source.info(), frames, visit);
  Sweep sweep(frames, [&totals](std::string_view stack, const ProfileValues& values) {
    totals.add(stack, values);
  });
  std::optional<std::uint32_t> tid;
  pieces.drain([&](const Piece& piece) {
    if (tid != piece.tid) {
      sweep.finish();
      totals.begin_thread(tid.emplace(piece.tid));
    }
    sweep.add(piece);
  });
  sweep.finish();
  totals.flush();
}

}  // namespace
}  // namespace contprof::profile

namespace contprof {

std::vector<std::string> for_each_profile_entry(
    std::span<Process> processes, const std::function<void(const ProfileEntry&)>& visit) {
  profile::Lacks lacks;
  for (Process& process : processes) {
    process.with_source([&](StoredSource& source) { profile::profile_one(source, lacks, visit); });
  }
  return lacks.sentences();
}

std::string no_time_in_profile(Weight weight) {
  return "there is no " + std::string(kWeightNames[index_of(weight)]) +
         " time to show; try another --weight, or see what is held in fr-dump's summary";
}

}  // namespace contprof
