#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "fr_dump/model/gpu_links.h"
#include "fr_dump/model/kernel_names.h"
#include "fr_dump/model/spill/spill_sorter.h"
#include "fr_dump/model/spill/text_store.h"
#include "fr_dump/output/profile/missing_data.h"

namespace contprof::profile {

// A stack is its frames' ids, outermost first, as bytes.
using FrameId = TextStore::Id;
inline void append_frame(std::string& stack, FrameId frame) {
  stack.append(reinterpret_cast<const char*>(&frame), sizeof frame);
}

// Frames, and the stacks of samples.
class Frames {
 public:
  FrameId id_of(const Frame& frame);
  FrameId id_of(std::string_view name) { return id_of(Frame{name, {}, 0}); }
  // Views are valid until more is added.
  Frame frame(FrameId id) const;
  TextStore& stacks() { return stacks_; }

 private:
  TextStore frames_;
  TextStore stacks_;
  std::string encoded_;
};

// Something that a thread did, or that was seen of it.
struct Piece {
  enum class Kind : std::uint8_t {
    kUsage,        // amount: its CPU time
    kSample,       // amount: the time between looks
    kLabel,        // a span or the like, which goes above the Python frames
    kOp,           // any other range that nests, which goes below them
    kOverlapping,  // a range that does not nest
    kLaunch,       // has the times of its call; amount: the time of the GPU's work
    kOrphan,       // GPU work whose launch was not recorded; amount: its time
  };

  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  std::int64_t order = 0;  // see SlicePlace
  std::int64_t amount = 0;
  std::uint32_t tid = 0;
  TextStore::Id what = 0;  // a frame, or for a sample a stack
  // For a sample, the frames that the one before had too, and so the time between them.
  TextStore::Id steady = 0;
  Kind kind = Kind::kOp;
  bool on_cpu = false;

  auto key() const { return std::tuple(tid, start_ns, kind > Kind::kSample, -end_ns, order, kind); }
};

// The `tid` of orphans, plus their device.
inline constexpr std::uint32_t kFirstDeviceThread = 0xffff0000;

class PieceCollector final : public EventSink {
 public:
  PieceCollector(const GpuLinks& links, Frames& frames, SpillSorter<Piece>& pieces, Lacks& lacks)
      : links_(links), frames_(frames), pieces_(pieces), lacks_(lacks) {}

  void event(const Event& event) override;

 private:
  void add_range(const Event& range, Piece::Kind kind);
  void add_work(const Event& event);
  void add_sample(const Event& sample);
  std::vector<FrameId> shared_frames(std::vector<FrameId> stack, const std::vector<FrameId>& other);

  const GpuLinks& links_;
  Frames& frames_;
  SpillSorter<Piece>& pieces_;
  Lacks& lacks_;
  KernelNames kernel_names_;
  Ordinal ordinal_ = 0;
  std::map<std::uint32_t, std::vector<FrameId>> last_stacks_;  // by thread
};

}  // namespace contprof::profile
