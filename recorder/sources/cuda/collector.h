// The Collector holds our use of CUPTI: the subscription, the buffers and the kinds of activity.
//
//   idle --subscribe--> subscribed --claim--> claimed <--collect--> collecting
//     ^--------------------------- release ---------------------------'
//
// There is at most one in a process, and it is never destroyed, since CUPTI keeps its
// callbacks. One thread at a time calls its methods, and any of them can block in CUPTI.
#pragma once

#include <atomic>
#include <cstdint>

#include "recorder/source.h"
#include "recorder/sources/cuda/activity_decoder.h"
#include "recorder/sources/cuda/activity_kinds.h"
#include "recorder/sources/cuda/buffer_pool.h"
#include "recorder/sources/cuda/captured_ops.h"
#include "recorder/sources/cuda/cupti.h"
#include "recorder/sources/cuda/driver.h"
#include "recorder/sources/cuda/settings.h"

namespace contprof::cuda {

class Collector {
 public:
  // `on_driver_ready` runs inside the driver, once it is initialised and at each new context.
  // `on_low_buffers` runs under CUPTI's lock.
  Collector(const Cupti& cupti, const Driver& driver, void (*on_driver_ready)(bool has_context),
            void (*on_low_buffers)());

  const Cupti& cupti() const { return cupti_; }
  bool is_subscribed() const { return subscriber_ != nullptr; }
  // After a fatal error CUPTI finalises itself, and any call would start it up again.
  bool has_shut_down() const { return has_shut_down_.load(); }
  bool is_claimed() const { return claimed_.load(); }
  bool is_low_on_buffers() const { return pool_.lent() > BufferPool::kRegular / 2; }
  bool is_out_of_buffers() const;
  // Whether it can put CUPTI back as it was before its first use.
  bool can_finalize() const { return is_subscribed() && cupti_.is_safe_to_finalize(); }
  RecordCounts take_counts() { return decoder_.take_counts(); }

  CUptiResult subscribe();
  // Takes over the buffers, whoever had them.
  CUptiResult claim();
  CUptiResult collect(GpuMode mode);
  // Gets the buffers whose records are all complete.
  void flush_complete();
  // Gets the buffers that are lent now. False if some buffer has not come in time. One that is
  // overdue is forced out in any case. Its unfinished work is recorded as pending, with no end.
  bool flush_all(Unfinished unfinished, Ticks patience);
  // It finalises CUPTI, if it can, when the next user needs that or `insists`.
  void release(bool insists);

 private:
  static void on_callback(void* self, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                          const void* data);
  static void on_buffer_wanted(std::uint8_t** buffer, std::size_t* size, std::size_t* max_records);
  static void on_buffer_full(CUcontext context, std::uint32_t stream, std::uint8_t* buffer,
                             std::size_t size, std::size_t valid_bytes);

  void finalize();
  void note_context(CUcontext context);
  void note_graph_node(const CUpti_GraphData& graph, bool is_clone);
  void limit_device_buffers(std::size_t count) const;
  void count_dropped() const;

  Cupti cupti_;
  Driver driver_;
  void (*on_driver_ready_)(bool);
  void (*on_low_buffers_)();
  BufferPool pool_;
  CapturedOps captured_ops_;
  ActivityDecoder decoder_;
  ActivityKinds kinds_;
  CUpti_SubscriberHandle subscriber_ = nullptr;
  CUpti_ActivityThreadIdType earlier_id_type_ = CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT;
  std::size_t earlier_device_buffers_ = 0;  // 0 if unknown
  std::atomic<bool> claimed_{false};
  std::atomic<bool> has_shut_down_{false};
  // CUPTI has seen a graph, or traces whole ones. Either changes what its next user gets.
  std::atomic<bool> has_graph_state_{false};
};

}  // namespace contprof::cuda
