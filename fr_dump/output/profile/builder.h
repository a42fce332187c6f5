// A ProfileBuilder takes one process's events, and gives each moment of each thread to one stack.
#pragma once

#include "fr_dump/model/gpu_links.h"
#include "fr_dump/model/slice_stream.h"
#include "fr_dump/model/stack_table.h"
#include "fr_dump/model/wording.h"
#include "fr_dump/output/profile/profile.h"

namespace contprof::profile {

class ProfileBuilder final : public EventSink {
 public:
  using Visit = std::function<void(const ProfileEntry&)>;

  ProfileBuilder(const GpuLinks& links, MissingData& missing) : links_(links), missing_(missing) {}

  void event(const Event& event) override;
  void finish(const RecordingInfo& info, const Visit& visit);

 private:
  enum class Kind : std::uint8_t {
    kUsage,        // amount: its CPU time
    kSample,       // amount: the time between samples
    kLabel,        // a span or the like, which goes above the Python frames
    kOp,           // any other range that nests, which goes below them
    kOverlapping,  // a range that does not nest
    kLaunch,       // it has the times of its call; amount: the time of the GPU's work
    kOrphan,       // GPU work whose launch was not recorded; amount: its time
  };

  struct Item : Slice {
    Kind kind = Kind::kOp;
    bool on_cpu = false;
    StackTable::Id what = 0;  // a frame, or for a sample a stack
    // For a sample, the frames that the one before had too, and so the time between them.
    StackTable::Id steady = 0;
    std::int64_t amount = 0;
    // These two are of a sample below the full rate.
    std::uint32_t stride = 1;
    std::int64_t taken_ns = 0;

    // A sample or a usage record holds from its start, for all else that begins then.
    auto key() const {
      return std::tuple(tid, time.begin_ns, kind > Kind::kSample, -time.end_ns, order, kind);
    }
  };
  class ThreadSweep;

  // With its device added, this is the `tid` of an orphan.
  static constexpr std::uint32_t kFirstDeviceThread = 0xffff0000;

  void add_range(const Event& range, Kind kind);
  void add_work(const Event& event);
  void add_sample(const Event& sample);

  const GpuLinks& links_;
  MissingData& missing_;
  StackTable stacks_;
  SliceStream<Item> slices_;
  KernelNames kernel_names_;
  Ordinal ordinal_ = 0;
  std::map<std::uint32_t, StackTable::Id> last_stacks_;  // by thread
};

}  // namespace contprof::profile
