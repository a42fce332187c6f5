// GpuLinks joins GPU work to the call that launched it, and the call to the op or span around it.
// CUPTI delivers its records late and in no order, so this takes two passes of its own, in bounded
// memory.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "dump/events.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/model/spill/spill_vector.h"
#include "fr_dump/model/spill/text_store.h"

namespace contprof {

// An event's position in its stream, from 1.
using Ordinal = std::uint32_t;

class GpuLinks {
 public:
  struct Call {
    std::int64_t start_ns = 0;
    std::int64_t end_ns = 0;
    Ordinal ordinal = 0;
    std::uint32_t tid = 0;
    std::uint32_t correlation = 0;
    Ordinal owner = 0;  // the innermost range around it, if any
    std::uint32_t owner_name = 0;
    bool expects_work = false;  // a launch that succeeded, and was not only captured
    bool has_work = false;
    bool has_launched = false;  // work other than a wait
    bool pending = false;       // what it launched was not seen to finish
    bool nests = true;          // with the ranges of its thread
  };

  struct Work {
    std::int64_t start_ns = 0;
    std::int64_t end_ns = 0;
    Ordinal ordinal = 0;
    std::uint32_t correlation = 0;
    std::uint32_t stream = 0;
    std::uint16_t device = 0;
    Category category = Category::kKernel;
    bool overtaken = false;  // it was unfinished, but its stream was moving, or has moved since
    bool is_first = false;   // of the work that its call launched, without waits
    // Work on one stream can overlap. That with the same row, and kind of row, does not.
    std::uint32_t row = 0;
    std::uint32_t call = 0;  // 1 + an index into the calls, or 0
  };

  explicit GpuLinks(StoredSource& source);

  // A pass that needs only each work's launch can give the events itself, and then join them.
  GpuLinks() = default;
  void add(const Event& event);
  void join();
  const SpillVector<Work>& works() const { return works_; }

  // Null if the event is of another kind. They are fastest when asked in the stream's order.
  const Call* call(Ordinal ordinal) const;
  const Work* work(Ordinal ordinal) const;
  const Call* launch_of(const Work& work) const {
    return work.call != 0 ? &calls_[work.call - 1] : nullptr;
  }
  std::string_view owner_name(const Call& call) const { return owner_names_[call.owner_name]; }
  bool owns_a_call(Ordinal ordinal) const {
    return ordinal / 64 < owners_.size() && (owners_[ordinal / 64] >> ordinal % 64 & 1) != 0;
  }
  std::size_t pending_calls() const { return pending_calls_; }

 private:
  void find_owners(EventSource& source);
  void leave_out_captures();
  void find_pending(const RecordingInfo& info);
  void assign_rows();

  SpillVector<Call> calls_;  // both by ordinal
  SpillVector<Work> works_;
  TextStore owner_names_;
  SpillVector<std::uint64_t> owners_;  // a bit for each ordinal
  std::size_t pending_calls_ = 0;
  Ordinal last_ordinal_ = 0;
  std::vector<std::pair<std::int64_t, int>> captures_;  // when one began (+1) or ended (-1)
  std::int64_t last_gap_end_ns_ = 0;
};

}  // namespace contprof
