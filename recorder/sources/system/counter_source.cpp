#include "recorder/sources/system/counter_source.h"

#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <system_error>

#include "base/process.h"
#include "base/wake_ups.h"
#include "recorder/args.h"
#include "recorder/denormals.h"
#include "recorder/event_names.h"
#include "recorder/ring/current.h"
#include "recorder/sources/heap/heap_source.h"
#include "recorder/sources/system/memory_meter.h"
#include "recorder/sources/system/throttle_meter.h"
#include "recorder/sources/torch/allocators.h"
#include "recorder/sources/torch/torch_source.h"

namespace contprof {
namespace {

constexpr double kGaugeRecordBytes = 26;
constexpr Ticks kGaugeBurst = 40;  // records

}  // namespace

Gauge::Gauge(std::string name, double step, double share, const Ring& ring)
    : name_(std::move(name)), step_(step) {
  const Ticks window = ring.view().header().window;
  const auto lane = ring.view().geometry().lanes[index_of(Lane::kOverview)].bytes();
  const double records = share * static_cast<double>(lane) / kGaugeRecordBytes;
  cost_ = ticks_from_seconds(to_seconds(window) / records);
  longest_silence_ = std::max(window / 4, kTicksPerSecond);
}

bool Gauge::is_news(double value) const { return std::abs(value - written_.value) >= step_; }

void Gauge::note(Writer& writer, Ticks time, double value, bool at_once) {
  const Reading before = std::exchange(seen_, {time, value});
  const bool can_pay = paid_at_ - time < kGaugeBurst * cost_;
  const bool is_due = at_once || time - written_.time >= longest_silence_;
  if (!is_due && !(is_news(value) && can_pay)) return;
  // The last reading of a quiet stretch shows how late the change began.
  if (is_news(value) && before.time > written_.time && !is_news(before.value)) {
    write(writer, before);
  }
  write(writer, seen_);
}

void Gauge::write(Writer& writer, const Reading& reading) {
  written_ = reading;
  // Dumps are not paid for, however many there are.
  paid_at_ =
      std::min(std::max(paid_at_, reading.time) + cost_, reading.time + (kGaugeBurst + 2) * cost_);
  ArgsBuilder args;
  writer.add({.category = Category::kCounter,
              .start = reading.time,
              .end = reading.time,
              .name = writer.intern(Category::kCounter, name_),
              .args = {0, args.add("value", reading.value).bytes()}});
}

namespace counting {

constexpr Ticks kPeriod = 4 * kGridStep;
constexpr std::int64_t kSuddenRise = 16 << 20;
constexpr Ticks kBetweenCalmScans = 10 * kTicksPerSecond;
constexpr Ticks kBetweenCgroupScans = kTicksPerSecond;
constexpr Ticks kTimeToStop = kTicksPerSecond;
constexpr Ticks kTimeToFlush = ticks_from_ms(100);
constexpr double kMiB = 1 << 20;
constexpr double kShare = 1.0 / 100;

struct GpuGauges {
  GpuGauges(const std::string& prefix, const Ring& ring)
      : allocated(prefix + " allocated_bytes", kMiB, kShare / 2, ring),
        reserved(prefix + " reserved_bytes", 1, kShare / 2, ring),
        retries(prefix + " alloc_retries", 1, kShare / 2, ring) {}

  Gauge allocated;
  Gauge reserved;
  Gauge retries;
};

// A stream has no attachments, so these parts of the history are counters too, once they are not 0.
struct MemoryCounter {
  const char* name;
  std::int64_t memory::Row::*field;
  double step;
};
constexpr std::array kMemoryCounters{
    MemoryCounter{"memory_used_bytes", &memory::Row::used_low, 64 * kMiB},
    MemoryCounter{"memory_limit_bytes", &memory::Row::limit, 1},
    MemoryCounter{"shared_bytes", &memory::Row::shared, 16 * kMiB},
    MemoryCounter{"workers_bytes", &memory::Row::workers, 16 * kMiB},
    MemoryCounter{"oom_kills", &memory::Row::oom_kills, 1},
    MemoryCounter{"memory_pressure_ms", &memory::Row::pressure_ms, 100},
};

class Meters {
 public:
  explicit Meters(Ring& ring)
      : memory_(ring),
        rss_("rss_bytes", kMiB, kShare, ring),
        minor_faults_("minor_faults", 256, kShare, ring),
        major_faults_("major_faults", 1, kShare, ring),
        throttled_("cgroup_throttled_ms", 0.5, 4 * kShare, ring),
        denormals_(std::string(kDenormalsName), 1, kShare, ring) {}

  bool sees_throttling() const { return throttled_ms_.has_value(); }

  void read(Writer& writer, bool at_once) {
    const Ticks time = now();
    const auto note = [&](Gauge& gauge, auto value) {
      gauge.note(writer, time, static_cast<double>(value), at_once);
    };
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    note(minor_faults_, usage.ru_minflt);
    note(major_faults_, usage.ru_majflt);
    if (const std::uint64_t count = ranges_with_denormals.load(kRelaxed)) note(denormals_, count);
    std::int64_t gpu_bytes = 0;
    for (const torch::GpuMemory& gpu : torch::read_gpu_allocator()) {
      gpu_bytes += static_cast<std::int64_t>(gpu.allocated_bytes);
      GpuGauges& gauges =
          gpus_.try_emplace(gpu.device, "GPU " + std::to_string(gpu.device), writer.ring())
              .first->second;
      note(gauges.allocated, gpu.allocated_bytes);
      note(gauges.reserved, gpu.reserved_bytes);
      if (gpu.retries) note(gauges.retries, *gpu.retries);
    }

    throttled_ms_ = throttle_.throttled_ms();
    if (throttled_ms_) note(throttled_, *throttled_ms_);

    SamplingState& sampling = writer.ring().sampling();
    const bool is_calm = sampling.is_calm() && !at_once;
    if (time - scanned_at_ >= (is_calm ? kBetweenCalmScans : kBetweenCgroupScans)) {
      throttle_.rescan();
      scanned_at_ = time;
    }
    const std::int64_t peak_rise = (usage.ru_maxrss - peak_kib_) * 1024;
    // The process may be killed for it, and only samples tell which line took the memory.
    if (peak_rise > kSuddenRise) sampling.boost({read_at_, time + SamplingState::kLateFor});
    const bool is_due = !is_calm || time >= next_wake_up(read_at_, kTicksPerSecond);
    if (!is_due && peak_rise < memory::kMiB && !memory_.has_moved()) return;
    read_at_ = time;
    peak_kib_ = usage.ru_maxrss;
    if (const auto reading = memory_.read(time, usage, gpu_bytes, at_once)) {
      note(rss_, reading->resident);
      for (const auto& [name, field, step] : kMemoryCounters) {
        if (reading->row.*field == 0 && !memory_gauges_.contains(name)) continue;
        note(memory_gauges_.try_emplace(name, name, step, kShare / 4, writer.ring()).first->second,
             reading->row.*field);
      }
    }
    heap::HeapSource::instance().follow_growth(MemoryArea(writer.ring().view()), time);
  }

 private:
  MemoryMeter memory_;
  ThrottleMeter throttle_;
  Ticks scanned_at_ = now();
  std::optional<double> throttled_ms_;
  // These two are of the last reading of memory.
  Ticks read_at_ = 0;
  long peak_kib_ = 0;
  Gauge rss_;
  Gauge minor_faults_;
  Gauge major_faults_;
  Gauge throttled_;
  Gauge denormals_;
  std::map<int, GpuGauges> gpus_;
  std::map<std::string_view, Gauge> memory_gauges_;
};

}  // namespace counting

struct CounterSource::Worker {
  BackgroundThread thread;
  FlushRequest flushes;
};

CounterSource& CounterSource::instance() {
  static auto* const source = new CounterSource;
  return *source;
}

void CounterSource::set_wanted(bool wanted) { torch::is_gpu_memory_wanted = wanted_ = wanted; }

void CounterSource::start() {
  if (!wanted_) return status_.set("off: counters=off");
  if (current_ring() == nullptr || running_.load() != nullptr) return;
  if (worker_ == nullptr) worker_ = new Worker;
  if (!worker_->thread.stop_by(now())) return status_.set("off: a read of /proc never returned");
  // If torch comes later, its source does this.
  if (torch::TorchSource::instance().status().starts_with("on")) torch::listen_to_gpu_allocator();
  status_.set("on");
  try {
    worker_->thread.start("contprof-count", [this](BackgroundThread&) { run(*worker_); });
    running_.store(worker_);
  } catch (const std::system_error& error) {
    status_.set(std::string("off: its thread did not start: ") + error.what());
  }
}

void CounterSource::run(Worker& worker) {
  std::optional<counting::Meters> meters;  // once there is a slot to write in
  bool saw_throttling = true;
  Ticks period = counting::kPeriod;
  const auto read = [&](bool at_once) {
    Writer* writer = current_writer();
    if (writer == nullptr) return;
    if (!meters) meters.emplace(writer->ring());
    meters->read(*writer, at_once);
    period = std::max(counting::kPeriod, writer->ring().sampling().period.load(kRelaxed));
    const bool sees = meters->sees_throttling();
    if (sees == std::exchange(saw_throttling, sees) || worker.thread.stopping()) return;
    status_.set(sees ? "on" : "on, without CPU throttling; mount the cgroup file system");
  };
  while (!worker.thread.stopping()) {
    read(/*at_once=*/false);
    worker.thread.sleep_until(next_wake_up(now(), period));
    worker.flushes.serve([&] { read(/*at_once=*/true); });
  }
}

void CounterSource::stop(bool /*exiting*/) {
  if (Worker* worker = running_.exchange(nullptr)) {
    worker->thread.stop_by(now() + counting::kTimeToStop);
  }
  status_.set("off: stopped");
}

void CounterSource::flush(Ticks deadline, Unfinished /*unfinished*/) {
  if (Worker* worker = running_.load()) {
    worker->flushes.ask(worker->thread, std::min(deadline, now() + counting::kTimeToFlush));
  }
}

void CounterSource::after_fork() {
  torch::forget_gpu_allocator();
  new (this) CounterSource;
}

}  // namespace contprof
