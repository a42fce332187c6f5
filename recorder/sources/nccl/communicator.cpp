#include "recorder/sources/nccl/communicator.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "recorder/ring/control_block.h"
#include "recorder/ring/current.h"

namespace contprof::nccl {
namespace {

struct ElementType {
  std::string_view nccl_name;
  std::string_view name;
  std::uint64_t bytes;
};

// NCCL has no name for uint8.
constexpr std::array kElementTypes{
    ElementType{"ncclFloat32", "float32", 4},
    ElementType{"ncclBfloat16", "bfloat16", 2},
    ElementType{"ncclFloat16", "float16", 2},
    ElementType{"ncclFloat64", "float64", 8},
    ElementType{"ncclInt8", "int8", 1},
    ElementType{"ncclUint8", "uint8", 1},
    ElementType{"Unknown", "uint8", 1},
    ElementType{"ncclInt32", "int32", 4},
    ElementType{"ncclUint32", "uint32", 4},
    ElementType{"ncclInt64", "int64", 8},
    ElementType{"ncclUint64", "uint64", 8},
    ElementType{"ncclFloat8e4m3", "float8_e4m3fn", 1},
    ElementType{"ncclFloat8e5m2", "float8_e5m2", 1},
};

constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kKindsByFunction{{
    {"AllReduce", "all_reduce"},
    {"AllGather", "all_gather"},
    {"ReduceScatter", "reduce_scatter"},
    {"Broadcast", "broadcast"},
    {"Reduce", "reduce"},
    {"Send", "send"},
    {"Recv", "recv"},
}};

// What is new to us keeps NCCL's name, and its size is given as 0.
CollectiveCall call_from(const char* function, const char* type, std::uint64_t count) {
  CollectiveCall call;
  call.backend = "nccl";
  call.kind = function != nullptr ? function : "";
  call.dtype = type != nullptr ? type : "";
  const auto* kind = std::ranges::find_if(
      kKindsByFunction, [&call](const auto& pair) { return pair.first == call.kind; });
  if (kind != kKindsByFunction.end()) call.kind = kind->second;
  const auto* element = std::ranges::find(kElementTypes, call.dtype, &ElementType::nccl_name);
  if (element != kElementTypes.end()) {
    call.dtype = element->name;
    call.bytes = count * element->bytes;
  }
  return call;
}

}  // namespace

Communicator::Ticket Communicator::open(const Membership& membership) {
  const std::lock_guard lock(mutex_);
  if (owner_ != 0) return 0;
  membership_ = membership;
  group_ = fmt::format("nccl:{:016x}", membership.hash);
  declared_in_epoch_ = 0;
  has_captured_ = false;
  collectives_ = 0;
  receives_and_sends_.assign(std::max(membership.ranks, 0), {});
  ranks_.resize(receives_and_sends_.size());
  std::iota(ranks_.begin(), ranks_.end(), 0);
  owner_ = next_++;
  oldest_ = next_;
  return owner_;
}

// NCCL does not say whether it was aborted. What it never saw finish must not pass for finished.
void Communicator::close(Ticket communicator) {
  const std::lock_guard lock(mutex_);
  if (communicator != owner_) return;
  owner_ = 0;
  for (; oldest_ != next_; ++oldest_) end(at(oldest_), /*failed=*/true);
  std::ranges::for_each(calls_, forget);
  retire_group(group_);
}

Communicator::Ticket Communicator::begin(Ticket communicator, const CollectiveFields& fields) {
  CollectiveCall call = call_from(fields.function, fields.type, fields.count);
  const std::lock_guard lock(mutex_);
  if (communicator != owner_) return 0;
  declare_members();
  if (call.kind == "reduce_scatter") call.bytes *= ranks_.size();
  call.sequence = ++collectives_;
  return follow(call, fields.channels);
}

Communicator::Ticket Communicator::begin(Ticket communicator, const PointToPointFields& fields) {
  CollectiveCall call = call_from(fields.function, fields.type, fields.count);
  const std::lock_guard lock(mutex_);
  if (communicator != owner_) return 0;
  declare_members();
  // A copy to oneself has no channel that reports.
  if (fields.peer == membership_.rank || fields.peer < 0 || fields.peer >= membership_.ranks) {
    count_loss(Loss::kCollectiveMissed);
    return 0;
  }
  // Peers whose ranks in the job are unknown count together, in this rank's own unused place.
  if (is_whole_job_) call.peer = fields.peer;
  auto& counts = receives_and_sends_[is_whole_job_ ? fields.peer : membership_.rank];
  call.sequence = ++counts[call.kind == "send" ? 1 : 0];
  return follow(call, fields.channels);
}

// NCCL tells only this rank's place in the communicator, which is enough for one of all ranks.
void Communicator::declare_members() {
  Ring* ring = current_ring();
  if (ring == nullptr || declared_in_epoch_ == attached_epoch()) return;
  const std::optional<Placing> placing = ring->view().control_block().placing.try_load();
  is_whole_job_ = placing && std::cmp_equal(placing->world_size, membership_.ranks) &&
                  std::cmp_equal(placing->rank, membership_.rank);
  if (!is_whole_job_) return;
  declared_in_epoch_ = attached_epoch();
  declare_group(group_, ranks_);
}

Communicator::Ticket Communicator::follow(CollectiveCall call, std::uint8_t channels) {
  while (oldest_ != next_ && !at(oldest_).is_open) ++oldest_;
  call.group = group_;
  if (has_captured_) channels = 0;
  if (channels == 0) end_collective_unseen(begin_collective(call));
  // When full it keeps the oldest, since in a hang those are the ones that tell.
  if (channels == 0 || next_ - oldest_ == kMostInFlight) {
    count_loss(Loss::kCollectiveMissed);
    return 0;
  }
  forget(at(next_));
  at(next_) = {begin_collective(call), launch_, channels, true};
  return next_++;
}

void Communicator::note_capture(Ticket communicator) {
  const std::lock_guard lock(mutex_);
  if (communicator == owner_) has_captured_ = true;
}

void Communicator::note_launched() {
  const std::lock_guard lock(mutex_);
  ++launch_;
}

void Communicator::finish_channel(Ticket call) {
  const std::lock_guard lock(mutex_);
  if (call >= next_ || next_ - call > kMostInFlight) return;
  Call& finished = at(call);
  if (finished.channels_left == 0 || --finished.channels_left != 0) return;
  // A communicator's kernels run one after another. NCCL may report the earlier ones' channels
  // later, or lose them: up to 2.30 it does if a kernel starts and ends between two of its reads.
  for (; oldest_ < call && at(oldest_).launch < finished.launch; ++oldest_) end(at(oldest_));
  end(finished);
}

void Communicator::end(Call& call, bool failed) {
  if (std::exchange(call.is_open, false)) end_collective(call.span, failed);
}

// Only now is it certain that the missing reports will not count.
void Communicator::forget(Call& call) {
  if (std::exchange(call.channels_left, 0) != 0) count_loss(Loss::kCollectiveMissed);
}

}  // namespace contprof::nccl
