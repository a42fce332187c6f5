#include "recorder/sources/cuda/collector.h"

#include <cupti_driver_cbid.h>
#include <unistd.h>

#include <algorithm>

#include "recorder/ring/current.h"
#include "recorder/ring/span.h"
#include "recorder/ring/writer.h"

namespace contprof::cuda {
namespace {

// CUPTI's buffer callbacks take no argument of ours.
std::atomic<Collector*> the_collector{nullptr};
constinit thread_local bool is_to_finalize = false;

// A flush can return before CUPTI's own thread has delivered the buffers.
constexpr Ticks kDeliveryTime = ticks_from_ms(350);
constexpr Ticks kLatestDelivery = 2 * kTicksPerSecond;
// A buffer that CUPTI has held for this long may never come by itself.
constexpr Ticks kOverdueAfter = 2 * kTicksPerSecond;

constexpr std::size_t kKernelRecordBytes = 216;

// Each takes 3.2 MB of the device's memory, and times 100,000 pieces of work. CUPTI's own limit
// is 250, which replayed graphs are reported to use up.
constexpr std::size_t kMostDeviceBuffers = 32;

}  // namespace

Collector::Collector(const Cupti& cupti, const Driver& driver, void (*on_driver_ready)(bool),
                     void (*on_low_buffers)())
    : cupti_(cupti),
      driver_(driver),
      on_driver_ready_(on_driver_ready),
      on_low_buffers_(on_low_buffers),
      decoder_(cupti_, captured_ops_),
      kinds_(cupti_, decoder_.runtime_calls(), decoder_.driver_calls()) {
  the_collector.store(this);
}

bool Collector::is_out_of_buffers() const {
  return !cupti_.survives_refusal() && pool_.lent() > BufferPool::kRegular;
}

CUptiResult Collector::subscribe() {
  if (is_subscribed()) return CUPTI_SUCCESS;
  CUpti_SubscriberHandle subscriber = nullptr;
  const CUptiResult result = cupti_.subscribe(&subscriber, on_callback, this);
  if (result != CUPTI_SUCCESS) return result;
  subscriber_ = subscriber;
  // One that fails costs only what it would have told us.
  for (const CUpti_CallbackId id :
       {CUPTI_CBID_RESOURCE_CU_INIT_FINISHED, CUPTI_CBID_RESOURCE_CONTEXT_CREATED,
        CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED}) {
    cupti_.enable_callback(1, subscriber_, CUPTI_CB_DOMAIN_RESOURCE, id);
  }
  cupti_.enable_callback(1, subscriber_, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR);
  return CUPTI_SUCCESS;
}

CUptiResult Collector::claim() {
  if (claimed_.exchange(true)) return CUPTI_SUCCESS;
  cupti_.get_thread_id_type(&earlier_id_type_);
  std::size_t size = sizeof earlier_device_buffers_;
  cupti_.get_attribute(CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT, &size,
                       &earlier_device_buffers_);
  limit_device_buffers(std::min(earlier_device_buffers_, kMostDeviceBuffers));
  FirstFailure outcome;
  outcome += cupti_.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
  // No clock is registered. Each change of clock mistimes records, torch.profiler's among them.
  outcome += decoder_.begin_session();
  outcome += cupti_.register_buffers(on_buffer_wanted, on_buffer_full);
  std::size_t not_ours = 0;
  cupti_.dropped_records(nullptr, 0, &not_ours);
  return outcome.result;
}

void Collector::limit_device_buffers(std::size_t count) const {
  std::size_t size = sizeof count;
  if (count != 0) cupti_.set_attribute(CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT, &size, &count);
}

CUptiResult Collector::collect(GpuMode mode) {
  if (mode == GpuMode::kGraphs) has_graph_state_.store(true);
  return kinds_.set(mode);
}

void Collector::flush_complete() {
  if (!is_claimed() || has_shut_down()) return;
  decoder_.read_clock();
  if (pool_.lent() != 0) cupti_.flush_all(0);
  count_dropped();
}

bool Collector::flush_all(Unfinished unfinished, Ticks patience) {
  if (!is_claimed() || has_shut_down()) return true;
  constexpr useconds_t kPause = 5000;
  pool_.await_lent();
  const bool forces =
      unfinished == Unfinished::kInclude || pool_.awaited_since() < now() - kOverdueAfter;
  const Ticks give_up_at = now() + patience + (forces ? 0 : kDeliveryTime);
  for (flush_complete(); pool_.awaits_any() && now() < give_up_at; flush_complete()) usleep(kPause);
  if (!pool_.awaits_any() || !forces) return !pool_.awaits_any();

  decoder_.expect_unfinished_until(kNever);
  cupti_.flush_all(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  const Ticks flushed_at = now();
  decoder_.expect_unfinished_until(flushed_at + kLatestDelivery);
  while (pool_.awaits_any() && now() < flushed_at + kDeliveryTime) usleep(kPause);
  count_dropped();
  return !pool_.awaits_any();
}

void Collector::release(bool insists) {
  if (has_shut_down()) return;
  collect(GpuMode::kOff);
  kinds_.forget();
  // The next user's callback must not be handed our buffers.
  if (!flush_all(Unfinished::kInclude, ticks_from_ms(300))) {
    count_loss(Loss::kGpuDropped);  // how many records they hold is unknown
    pool_.write_off_awaited();
  }
  if (claimed_.exchange(false)) {
    cupti_.set_thread_id_type(earlier_id_type_);
    limit_device_buffers(earlier_device_buffers_);
  }
  if ((insists || has_graph_state_.load()) && can_finalize()) finalize();
  if (is_subscribed()) cupti_.unsubscribe(std::exchange(subscriber_, nullptr));
}

// Without synchronising the device, that is safe only as a call to the driver returns.
void Collector::finalize() {
  driver_.spare_captures();
  cupti_.enable_callback(1, subscriber_, CUPTI_CB_DOMAIN_DRIVER_API,
                         CUPTI_DRIVER_TRACE_CBID_cuDeviceGetCount);
  is_to_finalize = true;
  static_cast<void>(driver_.is_initialised());
  is_to_finalize = false;
  if (is_subscribed()) return;
  has_graph_state_.store(false);
  captured_ops_.forget_all();
}

void Collector::count_dropped() const {
  std::size_t dropped = 0;
  if (cupti_.dropped_records(nullptr, 0, &dropped) == CUPTI_SUCCESS && dropped != 0) {
    count_loss(Loss::kGpuDropped, dropped);
  }
}

void Collector::on_buffer_wanted(std::uint8_t** buffer, std::size_t* size,
                                 std::size_t* max_records) {
  Collector& self = *the_collector.load();
  const std::span taken =
      self.pool_.take(/*may_use_reserve=*/!self.cupti_.survives_refusal(), now());
  *buffer = taken.data();
  *size = taken.size();
  // Records of whole graphs are small, and so many more would take too long to come.
  *max_records = taken.size() < BufferPool::kBufferBytes ? taken.size() / kKernelRecordBytes : 0;
  if (self.is_low_on_buffers()) self.on_low_buffers_();
}

void Collector::on_buffer_full(CUcontext /*context*/, std::uint32_t /*stream*/,
                               std::uint8_t* buffer, std::size_t /*size*/,
                               std::size_t valid_bytes) {
  Collector& self = *the_collector.load();
  if (!self.pool_.owns(buffer)) return;  // an earlier user's, and theirs to free
  try {
    self.decoder_.decode(buffer, std::min(valid_bytes, BufferPool::kBufferBytes));
  } catch (const std::bad_alloc&) {
    count_loss(Loss::kGpuDropped);
  }
  self.pool_.give_back(buffer);
}

void Collector::on_callback(void* self, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                            const void* data) {
  Collector& collector = *static_cast<Collector*>(self);
  if (domain == CUPTI_CB_DOMAIN_STATE && id == CUPTI_CBID_STATE_FATAL_ERROR) {
    collector.has_shut_down_.store(true);
  }
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API && is_to_finalize &&
      static_cast<const CUpti_CallbackData*>(data)->callbackSite == CUPTI_API_EXIT) {
    is_to_finalize = false;
    if (collector.cupti_.finalize() == CUPTI_SUCCESS) collector.subscriber_ = nullptr;
  }
  if (domain != CUPTI_CB_DOMAIN_RESOURCE) return;
  if (id == CUPTI_CBID_RESOURCE_CU_INIT_FINISHED) return collector.on_driver_ready_(false);
  if (data == nullptr) return;
  const auto& resource = *static_cast<const CUpti_ResourceData*>(data);
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_CREATED) {
    collector.note_context(resource.context);
    collector.on_driver_ready_(true);
  } else if (resource.resourceDescriptor != nullptr &&
             (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED ||
              id == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED)) {
    collector.note_graph_node(*static_cast<const CUpti_GraphData*>(resource.resourceDescriptor),
                              id == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED);
  }
}

void Collector::note_context(CUcontext context) {
  ArgsBuilder args;
  std::uint32_t device = 0;
  if (cupti_.device_id(context, &device) == CUPTI_SUCCESS) {
    args.add("device", std::int64_t{device});
    Driver::note_context_on(device);
    std::uint32_t id = 0;
    if (cupti_.context_id(context, &id) == CUPTI_SUCCESS) decoder_.note_context(id, device);
  }
  Writer* writer = current_writer();
  if (writer == nullptr) return;
  const Ticks time = now();
  add_with_own_stack(*writer, {.category = Category::kMark,
                               .start = time,
                               .end = time,
                               .name = writer->intern(Category::kMark, "CUDA context created"),
                               .args = {0, args.bytes()}});
}

// Capturing a launch creates a node, on the launching thread. Instantiating the graph clones
// it, and a replayed kernel's record names the clone.
void Collector::note_graph_node(const CUpti_GraphData& graph, bool is_clone) {
  has_graph_state_.store(true);
  const auto id_of = [this](CUgraphNode node) {
    std::uint64_t id = 0;
    return node != nullptr && cupti_.graph_node_id(node, &id) == CUPTI_SUCCESS ? id : 0;
  };
  const std::uint64_t node = id_of(graph.node);
  const std::uint64_t original = is_clone ? id_of(graph.originalNode) : 0;
  const Writer* writer = node != 0 ? current_writer() : nullptr;
  if (writer == nullptr) return;
  const std::uint64_t epoch = attached_epoch();
  captured_ops_.set(
      node, is_clone ? captured_ops_.get(original, epoch) : CapturedOps::current(*writer), epoch);
}

}  // namespace contprof::cuda
