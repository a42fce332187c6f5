// An ActivityDecoder turns CUPTI's buffers into events, on whichever thread delivers them.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "recorder/args.h"
#include "recorder/ring/ring.h"
#include "recorder/sources/cuda/activity_kinds.h"
#include "recorder/sources/cuda/captured_ops.h"
#include "recorder/sources/cuda/clock_map.h"
#include "recorder/sources/cuda/cupti.h"
#include "recorder/sources/cuda/fault_detector.h"

namespace contprof::cuda {

// The arguments of a piece of GPU work. The same few repeat millions of times.
struct Shape {
  std::uint64_t bytes = 0;  // of a copy or memset
  std::array<std::int32_t, 3> grid{};
  std::array<std::int32_t, 3> block{};
  std::uint32_t device = 0;
  std::uint32_t graph = 0;
  CapturedOps::Op captured_op = 0;
  std::uint32_t is_transfer = 0;
};

// Gives shapes ids in the ring's name table. Ever-new shapes would fill that table and leave
// no room for kernels' names, so beyond a share of it they are spelled out instead.
class ShapeCache {
 public:
  void reset(const Ring& ring);
  // What it returns may refer to `scratch`.
  Name args_for(const Shape& shape, Ring& ring, ArgsBuilder& scratch);

 private:
  struct Cell {
    Shape shape;
    std::uint32_t id = 0;
  };

  std::vector<Cell> cells_;  // by open addressing; at most half full
  std::size_t cells_left_ = 0;
  std::size_t bytes_left_ = 0;
};

// Keeps correlation ids rising through a recording, since readers join work to its launch by them.
// CUPTI counts from 1 again after it has been given up, so later sessions are shifted.
class CorrelationIds {
 public:
  void begin_session() { may_have_restarted_ = highest_.has_value(); }

  std::uint32_t shifted(std::uint32_t id) {
    // Records come in no order, so the first one need not have its session's lowest id.
    constexpr std::uint32_t kMostOutOfOrder = 1U << 22;
    if (std::exchange(may_have_restarted_, false)) {
      shift_ = highest_.value_or(0) - (id > kMostOutOfOrder ? id - kMostOutOfOrder : 0);
    }
    const std::uint32_t ours = id + shift_;
    // They wrap around.
    if (!highest_ || static_cast<std::int32_t>(ours - *highest_) > 0) highest_ = ours;
    return ours;
  }

 private:
  std::optional<std::uint32_t> highest_;
  std::uint32_t shift_ = 0;
  bool may_have_restarted_ = false;
};

class ActivityDecoder {
 public:
  ActivityDecoder(const Cupti& cupti, const CapturedOps& captured_ops);

  const CallTable& runtime_calls() const { return runtime_calls_; }
  const CallTable& driver_calls() const { return driver_calls_; }

  // Until then, a record with no end is taken for unfinished work that a forced flush released.
  void expect_unfinished_until(Ticks time) { unfinished_until_.store(time); }
  void decode(std::uint8_t* buffer, std::size_t valid_bytes);
  // Another user may have changed CUPTI's clock, and its ids may have restarted.
  CUptiResult begin_session();
  CUptiResult read_clock();
  // Records of synchronisation name only their context.
  void note_context(std::uint32_t id, std::uint32_t device) {
    device_by_context_[id % device_by_context_.size()].store(device, std::memory_order_relaxed);
  }
  // Gives the counts since the last call.
  RecordCounts take_counts();

 private:
  struct Batch {
    Writer& writer;
    Ticks time;
    bool expects_unfinished;
    std::span<const CUpti_Activity* const> records;
  };
  struct DeviceWork {
    Category category;
    Name name;
    std::uint64_t start;  // on CUPTI's clock
    std::uint64_t end;
    std::uint32_t stream;
    std::uint32_t correlation;
    Shape shape;
  };

  void write(std::span<const CUpti_Activity* const> records);
  void write_call(const Batch& batch, const CUpti_ActivityAPI& call);
  void write_device_record(const Batch& batch, const CUpti_Activity& record);
  template <typename Activity>
  DeviceWork work_of(Category category, const Name& name, const Activity& activity);
  void write_graph(const Batch& batch, const CUpti_ActivityGraphTrace& graph);
  void write_sync(const Batch& batch, const CUpti_ActivitySynchronization& sync);
  void write_work(const Batch& batch, const DeviceWork& work);
  void add(const Batch& batch, const Record& record) const;
  // False, and counted, if the times are of no use.
  bool set_times(const Batch& batch, std::uint64_t start, std::uint64_t end, Record& record) const;

  const Cupti& cupti_;
  const CapturedOps& captured_ops_;
  CallTable runtime_calls_;
  CallTable driver_calls_;
  std::atomic<Ticks> unfinished_until_{0};
  std::array<std::atomic<std::uint32_t>, 256> device_by_context_{};

  std::mutex mutex_;  // guards what follows; never held across a call into CUPTI
  std::uint64_t ring_epoch_ = 0;
  ClockMap clock_;
  CorrelationIds ids_;
  RecordCounts counts_;
  ShapeCache shapes_;
  std::array<std::vector<std::uint32_t>, 2> call_name_ids_;  // runtime and driver, by call id
  std::uint32_t last_device_ = 0;
};

}  // namespace contprof::cuda
