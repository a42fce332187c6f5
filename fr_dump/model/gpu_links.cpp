#include "fr_dump/model/gpu_links.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <set>
#include <tuple>

#include "fr_dump/model/conventions.h"
#include "fr_dump/model/slice_stream.h"
#include "recorder/cuda_calls.h"
#include "recorder/event_names.h"

namespace contprof {
namespace {

struct CorrelatedCall {
  std::int64_t start_ns;
  std::uint32_t correlation;
  std::uint32_t index;
  std::size_t outermost = 0;  // the place, once sorted, of the call around it with the same id

  auto key() const { return std::tuple(correlation, start_ns, index); }
};

struct WorkOnStream {
  std::int64_t start_ns;
  std::uint64_t rows;  // the device, the stream and the kind of row
  std::uint32_t index;

  auto key() const { return std::tuple(rows, start_ns, index); }
};

// A call does not nest here, and its order is its index.
struct RangeOrCall : Slice {
  Ordinal owner = 0;  // itself if it can be one, and else the nearest around it
  std::uint32_t owner_name = 0;
};

bool shares_a_track_with_calls(const Event& event) {
  const Category category = event.category;
  return (event.flags & kOverlapping) == 0 &&
         (traits(category).timed || category == Category::kGc || category == Category::kCompile ||
          category == Category::kPythonCall || category == Category::kImported);
}

template <typename T>
const T* with_ordinal(const SpillVector<T>& items, Ordinal ordinal) {
  const std::size_t at =
      items.partition_point([ordinal](const T& item) { return item.ordinal < ordinal; });
  return at < items.size() && items[at].ordinal == ordinal ? &items[at] : nullptr;
}

}  // namespace

GpuLinks::GpuLinks(StoredSource& source) {
  scan(source, kAnyTime, [this](const Event& event) { add(event); });
  if (!calls_.empty()) find_owners(source);
  if (!captures_.empty()) leave_out_captures();
  join();
  find_pending(source.info());
  assign_rows();
}

void GpuLinks::add(const Event& event) {
  const Ordinal ordinal = ++last_ordinal_;
  const auto correlation = static_cast<std::uint32_t>(event.number);
  if (is_on_device(event.category)) {
    works_.push_back({event.start_ns, event.end_ns, ordinal, correlation, event.tid,
                      static_cast<std::uint16_t>(device_of(event)), event.category});
  } else if (event.category == Category::kGap && event.name == kGpuGapName) {
    last_gap_end_ns_ = std::max(last_gap_end_ns_, event.end_ns);
  } else if (event.category == Category::kCudaCall) {
    const CudaCallKind kind = cuda_call_kind(event.name);
    const bool succeeded = event.args.empty();
    if (kind == CudaCallKind::kBeginCapture && succeeded) captures_.emplace_back(event.start_ns, 1);
    if (kind == CudaCallKind::kEndCapture) captures_.emplace_back(event.start_ns, -1);
    Call call{event.start_ns, event.end_ns, ordinal, event.tid, correlation};
    call.expects_work = kind == CudaCallKind::kLaunch && succeeded;
    call.nests = (event.flags & kOverlapping) == 0;
    calls_.push_back(call);
  }
}

void GpuLinks::find_owners(EventSource& source) {
  SliceStream<RangeOrCall> slices;
  std::set<std::uint32_t> callers;
  for (std::uint32_t i = 0; i < calls_.size(); ++i) {
    const Call& call = calls_[i];
    callers.insert(call.tid);
    slices.add({{{call.start_ns, call.end_ns}, i, call.tid, /*nests=*/false}});
  }
  Ordinal ordinal = 0;
  scan(source, kAnyTime, [&](const Event& range) {
    ++ordinal;
    if (!shares_a_track_with_calls(range) || !callers.contains(range.tid)) return;
    const bool can_own = traits(range.category).timed;
    slices.add({{time_of(range), nesting_order(range, ordinal), range.tid},
                can_own ? ordinal : 0,
                can_own ? owner_names_.intern(range.name) : 0});
  });

  Call* last_call = nullptr;
  slices.drain([&](RangeOrCall& slice) {
    const Period time = slice.time;
    const bool crosses = last_call != nullptr && last_call->tid == slice.tid &&
                         time.begin_ns < last_call->end_ns && last_call->end_ns < time.end_ns;
    const SpillVector<RangeOrCall>& open = slices.open();
    const std::size_t around =
        open.partition_point([time](const Slice& range) { return range.time.contains(time); });
    if (slice.owner == 0 && around != 0) {
      slice.owner = open[around - 1].owner;
      slice.owner_name = open[around - 1].owner_name;
    }
    if (slice.nests) {
      if (crosses) last_call->nests = false;
      return;
    }
    Call& call = *(last_call = &calls_[slice.order]);
    if (crosses || around != open.size()) call.nests = false;
    call.owner = slice.owner;
    call.owner_name = slice.owner_name;
    if (call.owner == 0) return;
    while (owners_.size() <= call.owner / 64) owners_.push_back(0);
    owners_[call.owner / 64] |= std::uint64_t{1} << call.owner % 64;
  });
}

void GpuLinks::leave_out_captures() {
  // Backward passes launch from other threads, so a capture counts for all of them.
  std::sort(captures_.begin(), captures_.end());
  int depth = 0;
  for (auto& [time, change] : captures_) change = depth = std::max(depth + change, 0);
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    Call& call = calls_[i];
    const auto next = std::upper_bound(captures_.begin(), captures_.end(),
                                       std::pair(call.start_ns, std::numeric_limits<int>::max()));
    if (next != captures_.begin() && std::prev(next)->second > 0) call.expects_work = false;
  }
}

// A runtime call and the driver call inside it can share an id. Work is joined to the outer. Ids
// repeat in traces whose CUPTI was restarted, and then the latest call before the work is its own.
void GpuLinks::join() {
  // GPU times are interpolated, so work can seem to start a little before its launch.
  constexpr std::int64_t kClockErrorNs = 1'000'000;
  ExternalSorter<CorrelatedCall> sorter;
  for (std::uint32_t i = 0; i < calls_.size(); ++i) {
    sorter.add({calls_[i].start_ns, calls_[i].correlation, i});
  }
  SpillVector<CorrelatedCall> sorted;
  Call outer;
  std::size_t outer_at = 0;
  sorter.drain([&](CorrelatedCall call) {
    if (sorted.empty() || call.correlation != outer.correlation || call.start_ns > outer.end_ns) {
      outer = calls_[call.index];
      outer_at = sorted.size();
    }
    call.outermost = outer_at;
    sorted.push_back(call);
  });
  for (std::size_t i = 0; i < works_.size(); ++i) {
    Work& work = works_[i];
    const auto shares_id = [&](std::size_t at) {
      return at < sorted.size() && sorted[at].correlation == work.correlation;
    };
    std::size_t at = sorted.partition_point([&work](const CorrelatedCall& call) {
      return std::pair(call.correlation, call.start_ns - kClockErrorNs) <=
             std::pair(work.correlation, work.start_ns);
    });
    if (shares_id(at - 1)) --at;
    if (!shares_id(at)) continue;
    const std::size_t first = at = sorted[at].outermost;
    work.call = sorted[at].index + 1;
    if (work.category != Category::kGpuSync) {
      work.is_first = !std::exchange(calls_[sorted[at].index].has_launched, true);
    }
    for (; shares_id(at) && sorted[at].outermost == first && !calls_[sorted[at].index].has_work;
         ++at) {
      calls_[sorted[at].index].has_work = true;
    }
  }
}

void GpuLinks::find_pending(const RecordingInfo& info) {
  const bool is_of_failure =
      info.trigger.kind == TriggerKind::kCrash || info.trigger.kind == TriggerKind::kGpuError;
  constexpr std::int64_t kLongestLullNs = 500'000'000;
  // A stream runs its work in the order of launch, which is that of the ids.
  std::map<std::pair<std::uint16_t, std::uint32_t>, Work> last_finished;
  bool is_any_pending = false;
  for (std::size_t i = 0; i < works_.size(); ++i) {
    const Work& work = works_[i];
    is_any_pending |= work.category == Category::kGpuPending;
    if (!is_gpu_work(work.category)) continue;
    Work& last = last_finished.try_emplace({work.device, work.stream}, work).first->second;
    if (last.end_ns < work.end_ns) last = work;
  }
  for (std::size_t i = 0; is_any_pending && i < works_.size(); ++i) {
    Work& work = works_[i];
    if (work.category != Category::kGpuPending) continue;
    const auto last = last_finished.find({work.device, work.stream});
    if (last != last_finished.end()) {
      // After a failure, the first work that did not finish is what tells.
      const bool was_moving = !is_of_failure && last->second.end_ns > work.end_ns - kLongestLullNs;
      work.overtaken =
          was_moving || static_cast<std::int32_t>(last->second.correlation - work.correlation) > 0;
    }
    if (work.call != 0 && !work.overtaken) calls_[work.call - 1].pending = true;
  }

  // If CUPTI held work back altogether, all that shows is a thread's last launches without any.
  // Those in or before a gap may have run unseen.
  std::map<std::uint32_t, std::int64_t> last_answered;
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    const Call& call = calls_[i];
    if (!call.has_work || !call.expects_work) continue;
    std::int64_t& last_ns = last_answered[call.tid];
    last_ns = std::max(last_ns, call.start_ns);
  }
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    Call& call = calls_[i];
    if (!info.coverage.filtered && call.expects_work && !call.has_work &&
        call.start_ns > std::max(last_answered[call.tid], last_gap_end_ns_)) {
      call.pending = true;
    }
    if (call.pending) ++pending_calls_;
  }
}

void GpuLinks::assign_rows() {
  // Only the newest rows are tried, or work that all overlaps would take quadratic time.
  constexpr std::size_t kRowsTried = 1024;
  ExternalSorter<WorkOnStream> sorter;
  for (std::uint32_t i = 0; i < works_.size(); ++i) {
    const Work& work = works_[i];
    const Category kind = is_gpu_work(work.category) ? Category::kKernel : work.category;
    const std::uint64_t stream = std::uint64_t{work.device} << 32 | work.stream;
    sorter.add({work.start_ns, stream << 8 | index_of(kind), i});
  }
  std::uint64_t rows = 0;
  std::uint32_t first_row = 0;
  std::deque<std::int64_t> row_ends;
  sorter.drain([&](const WorkOnStream& next) {
    if (std::exchange(rows, next.rows) != next.rows) {
      row_ends.clear();
      first_row = 0;
    }
    Work& work = works_[next.index];
    const auto free = std::find_if(row_ends.begin(), row_ends.end(),
                                   [&](std::int64_t end_ns) { return end_ns <= work.start_ns; });
    work.row = first_row + static_cast<std::uint32_t>(free - row_ends.begin());
    (free != row_ends.end() ? *free : row_ends.emplace_back()) = work.end_ns;
    if (row_ends.size() <= kRowsTried) return;
    row_ends.pop_front();
    ++first_row;
  });
}

const GpuLinks::Call* GpuLinks::call(Ordinal ordinal) const {
  return with_ordinal(calls_, ordinal);
}

const GpuLinks::Work* GpuLinks::work(Ordinal ordinal) const {
  return with_ordinal(works_, ordinal);
}

}  // namespace contprof
