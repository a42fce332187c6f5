#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "recorder/sources/cuda/call_table.h"
#include "recorder/sources/cuda/captured_ops.h"
#include "recorder/sources/cuda/clock_map.h"
#include "recorder/sources/cuda/correlation_ids.h"
#include "recorder/sources/cuda/cupti.h"
#include "recorder/sources/cuda/fault_detector.h"
#include "recorder/sources/cuda/shape_cache.h"

namespace contprof::cuda {

// Turns CUPTI's buffers into events, on whichever thread delivers them.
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
  // Since the last call.
  RecordCounts take_counts();

 private:
  struct Batch {
    Writer& writer;
    Ticks time;
    bool expects_unfinished;
    std::span<const CUpti_Activity* const> records;
  };
  struct Work {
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
  Work work_of(Category category, const Name& name, const Activity& activity);
  void write_graph(const Batch& batch, const CUpti_ActivityGraphTrace& graph);
  void write_sync(const Batch& batch, const CUpti_ActivitySynchronization& sync);
  void write_work(const Batch& batch, const Work& work);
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
