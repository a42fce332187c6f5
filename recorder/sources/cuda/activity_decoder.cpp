// Records are read through their oldest supported structs. Later versions only add fields at
// the end, and CUPTI's own iterator knows their real sizes.
#include "recorder/sources/cuda/activity_decoder.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <climits>

#include "recorder/event_names.h"
#include "recorder/ring/current.h"
#include "recorder/ring/span.h"
#include "recorder/source.h"

namespace contprof::cuda {
namespace {

constexpr int kCellBits = 14;

using Words = std::array<std::uint64_t, sizeof(Shape) / 8>;

// Inline, where operator== would call memcmp for each array.
bool same(const Shape& a, const Shape& b) {
  const auto first = std::bit_cast<Words>(a);
  const auto second = std::bit_cast<Words>(b);
  std::uint64_t difference = 0;
  for (std::size_t i = 0; i < first.size(); ++i) difference |= first[i] ^ second[i];
  return difference == 0;
}

std::size_t home_of(const Shape& shape) {
  std::uint64_t hash = 0;
  for (const std::uint64_t word : std::bit_cast<Words>(shape)) {
    hash = (std::rotl(hash, 23) ^ word) * 0x9e3779b97f4a7c15U;
  }
  return hash >> (64 - kCellBits);
}

void describe(const Shape& shape, const Ring& ring, ArgsBuilder& args) {
  const auto add_dimensions = [&args](const char* key, const std::array<std::int32_t, 3>& xyz) {
    const std::array<std::int64_t, 3> wide{xyz[0], xyz[1], xyz[2]};
    args.add(key, std::span<const std::int64_t>(wide));
  };
  args.add("device", std::int64_t{shape.device});
  if (shape.is_transfer != 0) args.add("bytes", static_cast<std::int64_t>(shape.bytes));
  if (shape.grid[0] != 0) {
    add_dimensions("grid", shape.grid);
    add_dimensions("block", shape.block);
  }
  if (shape.graph != 0) args.add("graph id", std::int64_t{shape.graph});
  if (shape.captured_op != 0) args.add("captured op", CapturedOps::name(ring, shape.captured_op));
}

using Kernel = CUpti_ActivityKernel9;
using Memcpy = CUpti_ActivityMemcpy5;
using PeerMemcpy = CUpti_ActivityMemcpyPtoP4;
using Memset = CUpti_ActivityMemset4;
using Sync = CUpti_ActivitySynchronization;

// GPU times are interpolated, so they can be a little ahead. Further ahead is another clock.
constexpr Ticks kFurthestAhead = kTicksPerSecond;

template <typename T>
const T& as(const CUpti_Activity& record) {
  return *reinterpret_cast<const T*>(&record);
}

bool is_call(const CUpti_Activity* record) {
  return record->kind == CUPTI_ACTIVITY_KIND_RUNTIME || record->kind == CUPTI_ACTIVITY_KIND_DRIVER;
}

template <std::size_t size>
std::string_view pick(const std::array<std::string_view, size>& names, std::size_t index) {
  return names[index < size ? index : 0];
}

// The names below are torch.profiler's, which tools such as HolisticTraceAnalysis go by.
std::string_view memory_name(std::uint32_t kind) {
  static constexpr std::array<std::string_view, 8> kNames{
      "Unknown", "Pageable", "Pinned",        "Device",
      "Array",   "Managed",  "Device Static", "Managed Static"};
  return pick(kNames, kind);
}

std::string_view sync_name(std::uint32_t type) {
  static constexpr std::array<std::string_view, 5> kNames{
      "Unknown Sync", "Event Sync", "Stream Wait Event", "Stream Sync", "Context Sync"};
  return pick(kNames, type);
}

class JoinedText {
 public:
  JoinedText(std::initializer_list<std::string_view> parts) {
    for (const std::string_view part : parts)
      size_ += part.copy(text_.data() + size_, text_.size() - size_);
  }
  std::string_view view() const { return {text_.data(), size_}; }

 private:
  std::array<char, 64> text_{};
  std::size_t size_ = 0;
};

template <typename Copy>
JoinedText copy_name(const Copy& copy) {
  static constexpr std::array<std::string_view, 11> kDirections{
      "Unknown", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"};
  return {"Memcpy ", pick(kDirections, copy.copyKind), " (", memory_name(copy.srcKind),
          " -> ",    memory_name(copy.dstKind),        ")"};
}

}  // namespace

void ShapeCache::reset(const Ring& ring) {
  cells_.assign(std::size_t{1} << kCellBits, {});
  cells_left_ = cells_.size() / 2;
  bytes_left_ = ring.view().name_text(Vocabulary::kDevice).size() / 4;
}

Name ShapeCache::args_for(const Shape& shape, Ring& ring, ArgsBuilder& scratch) {
  std::size_t at = home_of(shape);
  for (; cells_[at].id != 0; at = (at + 1) % cells_.size()) {
    if (same(cells_[at].shape, shape)) return {cells_[at].id, {}};
  }
  describe(shape, ring, scratch);
  const std::string_view bytes = scratch.bytes();
  if (cells_left_ == 0 || bytes_left_ < bytes.size()) return {0, bytes};
  --cells_left_;
  bytes_left_ -= bytes.size();
  const Name name = ring.names(Vocabulary::kDevice).intern(bytes);
  cells_[at] = {shape, name.id};
  return name;
}

ActivityDecoder::ActivityDecoder(const Cupti& cupti, const CapturedOps& captured_ops)
    : cupti_(cupti),
      captured_ops_(captured_ops),
      runtime_calls_(cupti, CUPTI_CB_DOMAIN_RUNTIME_API),
      driver_calls_(cupti, CUPTI_CB_DOMAIN_DRIVER_API) {}

CUptiResult ActivityDecoder::read_clock() {
  // A reading that the thread was interrupted in would bend the line.
  constexpr Ticks kLongestReading = ticks_from_ms(0.005);
  ClockMap::Reading best{-kNever, 0, kNever};
  for (int tries = 0; tries < 8 && (tries < 2 || best.after - best.before > kLongestReading);
       ++tries) {
    ClockMap::Reading reading{.before = now()};
    const CUptiResult result = cupti_.timestamp(&reading.theirs);
    reading.after = now();
    if (result != CUPTI_SUCCESS) return result;
    if (reading.after - reading.before < best.after - best.before) best = reading;
  }
  const std::lock_guard lock(mutex_);
  clock_.add(best);
  return CUPTI_SUCCESS;
}

CUptiResult ActivityDecoder::begin_session() {
  {
    const std::lock_guard lock(mutex_);
    clock_ = {};
    ids_.begin_session();
  }
  read_clock();
  usleep(1000);  // so that there is a rate before the first record
  return read_clock();
}

RecordCounts ActivityDecoder::take_counts() {
  const std::lock_guard lock(mutex_);
  return std::exchange(counts_, {});
}

void ActivityDecoder::decode(std::uint8_t* buffer, std::size_t valid_bytes) {
  read_clock();
  std::array<const CUpti_Activity*, 512> records{};
  CUpti_Activity* record = nullptr;
  CUptiResult result = valid_bytes != 0 ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
  while (result == CUPTI_SUCCESS) {
    std::size_t count = 0;
    while (count < records.size() &&
           (result = cupti_.next_record(buffer, valid_bytes, &record)) == CUPTI_SUCCESS) {
      records[count++] = record;
    }
    write({records.data(), count});
  }
  // How many follow a record that CUPTI cannot read is unknown.
  if (result != CUPTI_ERROR_MAX_LIMIT_REACHED) count_loss(Loss::kGpuDropped);
}

void ActivityDecoder::write(std::span<const CUpti_Activity* const> records) {
  Writer* writer = records.empty() ? nullptr : current_writer();
  if (writer == nullptr) {
    if (records.size() > 1) count_loss(Loss::kNoThreadSlot, records.size() - 1);
    return;
  }
  const std::lock_guard lock(mutex_);
  if (ring_epoch_ != attached_epoch()) {
    shapes_.reset(writer->ring());
    for (auto& ids : call_name_ids_) ids.clear();
    ids_ = {};
    ring_epoch_ = attached_epoch();
  }
  const Ticks time = now();
  const Batch batch{*writer, time, time < unfinished_until_.load(), records};
  // Calls apart from work, since each record is encoded relative to the one before.
  for (const CUpti_Activity* record : records) {
    if (is_call(record)) write_call(batch, as<CUpti_ActivityAPI>(*record));
  }
  for (const CUpti_Activity* record : records) {
    if (!is_call(record)) write_device_record(batch, *record);
  }
}

bool ActivityDecoder::set_times(const Batch& batch, std::uint64_t start, std::uint64_t end,
                                Record& record) const {
  record.start = clock_.to_ticks(start);
  record.end = std::max(record.start, clock_.to_ticks(end));
  const Header& header = batch.writer.ring().view().header();
  const Ticks began = header.first_sync.ticks;
  if (end == 0 && batch.expects_unfinished) {
    // Until CUPTI has converted it, the start may be missing or on the GPU's clock.
    if (record.start < began || record.start > batch.time) record.start = batch.time;
    record.end = batch.time;
    record.flags = kUnfinished | kOverlapping;
    batch.writer.ring().count(Loss::kGpuUnfinished);
    return true;
  }
  const bool is_plausible =
      record.start >= began - header.window && record.end <= batch.time + kFurthestAhead;
  if (start != 0 && start <= end && is_plausible) return true;
  batch.writer.ring().count(Loss::kGpuUntimed);
  return false;
}

void ActivityDecoder::add(const Batch& batch, const Record& record) const {
  batch.writer.add(record);
  if (!cupti_.is_safe_to_switch()) events_without_gaps.fetch_add(1, kRelaxed);
}

void ActivityDecoder::write_call(const Batch& batch, const CUpti_ActivityAPI& call) {
  const bool is_runtime = call.kind == CUPTI_ACTIVITY_KIND_RUNTIME;
  const std::string_view name = (is_runtime ? runtime_calls_ : driver_calls_).name(call.cbid);
  if (name.empty()) return;
  std::vector<std::uint32_t>& ids = call_name_ids_[is_runtime ? 0 : 1];
  if (ids.size() <= call.cbid) ids.resize(call.cbid + 1);
  if (ids[call.cbid] == 0) ids[call.cbid] = batch.writer.intern(Category::kCudaCall, name).id;

  Record record{.category = Category::kCudaCall,
                .tid = call.threadId,
                .number = ids_.shifted(call.correlationId),
                .name = {ids[call.cbid], name}};
  if (!set_times(batch, call.start, call.end, record)) return;
  if (call.returnValue == 0 && name.ends_with("GraphLaunch")) ++counts_.graph_launches;
  ArgsBuilder args;
  if (call.returnValue != 0 && call.end != 0) {
    record.args.text = args.add("error", std::int64_t{call.returnValue}).bytes();
  }
  add(batch, record);
}

template <typename Activity>
ActivityDecoder::DeviceWork ActivityDecoder::work_of(Category category, const Name& name,
                                                     const Activity& activity) {
  last_device_ = activity.deviceId;
  note_context(activity.contextId, activity.deviceId);
  Shape shape{.device = activity.deviceId, .graph = activity.graphId};
  if (activity.graphNodeId != 0)
    shape.captured_op = captured_ops_.get(activity.graphNodeId, ring_epoch_);
  if constexpr (std::is_same_v<Activity, Kernel>) {
    shape.grid = {activity.gridX, activity.gridY, activity.gridZ};
    shape.block = {activity.blockX, activity.blockY, activity.blockZ};
  } else {
    shape.bytes = activity.bytes;
    shape.is_transfer = 1;
  }
  return {category, name, activity.start, activity.end, activity.streamId, activity.correlationId,
          shape};
}

void ActivityDecoder::write_device_record(const Batch& batch, const CUpti_Activity& record) {
  NameTable& names = batch.writer.ring().names(Vocabulary::kDevice);
  const auto write_transfer = [&](Category category, const JoinedText& name, const auto& activity) {
    write_work(batch, work_of(category, names.intern(name.view()), activity));
  };
  switch (record.kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: {
      const auto& kernel = as<Kernel>(record);
      const char* text = kernel.name != nullptr ? kernel.name : "(unnamed kernel)";
      Name name{names.intern_by_address(text), {}};
      if (name.id == 0) name.text = text;
      return write_work(batch, work_of(Category::kKernel, name, kernel));
    }
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return write_transfer(Category::kMemcpy, copy_name(as<Memcpy>(record)), as<Memcpy>(record));
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return write_transfer(Category::kMemcpy, copy_name(as<PeerMemcpy>(record)),
                            as<PeerMemcpy>(record));
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return write_transfer(Category::kMemset,
                            {"Memset (", memory_name(as<Memset>(record).memoryKind), ")"},
                            as<Memset>(record));
    case CUPTI_ACTIVITY_KIND_GRAPH_TRACE:
      return write_graph(batch, as<CUpti_ActivityGraphTrace>(record));
    case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION:
      return write_sync(batch, as<Sync>(record));
    default:  // left over from another user of CUPTI
      return;
  }
}

void ActivityDecoder::write_graph(const Batch& batch, const CUpti_ActivityGraphTrace& graph) {
  // Of a graph that begins with a host node, only the last node's device is told.
  const bool begins_on_host = graph.deviceId == INT_MAX;
  const std::uint32_t device =
      begins_on_host ? reinterpret_cast<const CUpti_ActivityGraphTrace2&>(graph).endDeviceId
                     : graph.deviceId;
  if (device != INT_MAX) last_device_ = device;
  const std::string name = fmt::format("{}{}", kWholeGraphPrefix, graph.graphId);
  write_work(batch, {Category::kKernel,
                     batch.writer.intern(Category::kKernel, name),
                     graph.start,
                     graph.end,
                     graph.streamId,
                     graph.correlationId,
                     {.device = last_device_, .graph = graph.graphId}});
}

// A poll that succeeds is reported as a wait too. It is short, and its call is not recorded.
void ActivityDecoder::write_sync(const Batch& batch, const Sync& sync) {
  constexpr Ticks kLongestPoll = ticks_from_ms(0.05);
  const auto is_its_call = [&sync](const CUpti_Activity* record) {
    return is_call(record) && as<CUpti_ActivityAPI>(*record).correlationId == sync.correlationId;
  };
  const bool may_be_poll = (sync.type == CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE ||
                            sync.type == CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE) &&
                           sync.end != 0 &&
                           clock_.to_ticks(sync.end) - clock_.to_ticks(sync.start) < kLongestPoll;
  if (may_be_poll && std::ranges::none_of(batch.records, is_its_call)) return;
  const Shape shape{.device = device_by_context_[sync.contextId % device_by_context_.size()]};
  write_work(batch,
             {Category::kGpuSync, batch.writer.intern(Category::kGpuSync, sync_name(sync.type)),
              sync.start, sync.end, sync.streamId, sync.correlationId, shape});
}

void ActivityDecoder::write_work(const Batch& batch, const DeviceWork& work) {
  Record record{.category = work.category,
                .tid = work.stream,
                .number = ids_.shifted(work.correlation),
                .name = work.name};
  const bool is_timed = set_times(batch, work.start, work.end, record);
  if (work.category != Category::kGpuSync) {
    ++(is_timed ? counts_.timed_work : counts_.untimed_work);
    if (work.shape.graph != 0) ++counts_.graph_work;
    if (record.flags != 0) record.category = Category::kGpuPending;
  }
  if (!is_timed) return;
  ArgsBuilder scratch;
  record.args = shapes_.args_for(work.shape, batch.writer.ring(), scratch);
  add(batch, record);
}

}  // namespace contprof::cuda
