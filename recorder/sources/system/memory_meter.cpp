#include "recorder/sources/system/memory_meter.h"

#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/own_cpu.h"
#include "base/process.h"
#include "base/wake_ups.h"
#include "recorder/ring/control_block.h"
#include "recorder/ring/ring_search.h"

namespace contprof {
namespace {
namespace metering {

constexpr std::int64_t kSmallChange = 4 * memory::kMiB;
constexpr Ticks kWhileSettled = 3 * kTicksPerSecond;  // more between full readings
constexpr Ticks kBetweenIdleWalks = 30 * kTicksPerSecond;

std::int64_t shared_bytes_of(const Segment& ring) {
  struct statfs where {};
  const bool is_on_disk = statfs(ring.path().c_str(), &where) == 0 && where.f_type != TMPFS_MAGIC;
  return is_on_disk ? 0 : static_cast<std::int64_t>(ring.size());
}

// A job whose processes start one after another would otherwise seem to leak there.
std::int64_t bytes_of_rings_beside(const std::string& ring) {
  constexpr std::int64_t kBlockBytes = 512;
  if (!ring.starts_with(kSharedMemory)) return 0;
  std::int64_t bytes = 0;
  for (const std::string& path : ring_paths(ring.substr(0, ring.rfind('/')))) {
    if (struct stat file{}; stat(path.c_str(), &file) == 0) bytes += file.st_blocks * kBlockBytes;
  }
  return bytes;
}

}  // namespace metering
}  // namespace

MemoryMeter::MemoryMeter(Ring& ring)
    : area_(ring.view()),
      ring_bytes_(metering::shared_bytes_of(ring.segment())),
      ring_path_(ring.segment().path()),
      is_helper_(ring.view().control_block().is_helper.load() != 0),
      inherited_due_(process_status(getpid()).value_or(ProcessStatus{}).is_fork ? 0 : kNever) {}

std::optional<MemoryMeter::Sizes> MemoryMeter::read_sizes() {
  // SIZE RESIDENT SHARED TEXT 0 DATA_AND_STACK 0, in pages
  const std::vector<std::string_view> fields = split(sizes_file_.read(), ' ');
  if (fields.size() < 6) return std::nullopt;
  const auto bytes = [&](int index) {
    return number_in<std::int64_t>(fields[index]) * getpagesize();
  };
  return Sizes{bytes(0), bytes(5), bytes(1) - bytes(2), bytes(2)};
}

bool MemoryMeter::has_moved() {
  const Sizes sizes = read_sizes().value_or(latest_);
  return std::max({std::abs(sizes.mapped - latest_.mapped),
                   std::abs(sizes.anonymous - latest_.anonymous),
                   std::abs(sizes.backed - latest_.backed)}) >= metering::kSmallChange;
}

std::optional<MemoryMeter::Reading> MemoryMeter::read(Ticks time, const rusage& usage,
                                                      std::int64_t gpu_bytes, bool in_full) {
  const std::optional<Sizes> found = read_sizes();
  if (!found) return std::nullopt;
  const Sizes sizes = latest_ = *found;
  const std::int64_t resident = sizes.anonymous + sizes.backed;

  const std::int64_t moved =
      std::abs(sizes.anonymous - sizes_.anonymous) + std::abs(sizes.backed - sizes_.backed);
  const Ticks due = is_settled_ && moved < metering::kSmallChange
                        ? full_due_ + metering::kWhileSettled
                        : full_due_;
  if (in_full || time >= due || moved > std::max(shared_limit_.left() / 8, metering::kSmallChange))
    read_in_full(time, sizes);
  // A page that this process copies is a fault. One that its parent copies can wait.
  const bool may_have_copied = (usage.ru_minflt - faults_at_walk_) * getpagesize() >=
                               std::max(metering::kSmallChange, inherited_ / 16);
  if (time >= inherited_due_ +
                  (may_have_copied || inherited_period_ == 0 ? 0 : metering::kBetweenIdleWalks)) {
    faults_at_walk_ = usage.ru_minflt;
    read_inherited(time, sizes.anonymous);
  }

  MemoryLimit limit{shared_limit_.kind, shared_limit_.size,
                    shared_limit_.used + sizes.anonymous - sizes_.anonymous};
  const auto consider = [&limit](memory::LimitKind kind, auto resource, std::int64_t used) {
    rlimit set{};
    if (getrlimit(resource, &set) != 0 || set.rlim_cur > INT64_MAX / 4) return;
    const MemoryLimit own{kind, static_cast<std::int64_t>(set.rlim_cur), used};
    if (limit.size == 0 || own.left() < limit.left()) limit = own;
  };
  consider(memory::LimitKind::kAddressSpace, RLIMIT_AS, sizes.mapped);
  consider(memory::LimitKind::kData, RLIMIT_DATA, sizes.data - stack_);

  memory::Row row = row_;
  row.begin_ns = row.end_ns = time * kTickNs;
  row.mapped = sizes.data;
  row.anonymous = sizes.anonymous;
  row.copied = most_inherited_ - inherited_;
  row.own_low = row.own_high =
      std::max<std::int64_t>(sizes.anonymous + swapped_ - inherited_, 0) + own_shared_;
  row.used_low = row.used_high = std::max<std::int64_t>(limit.used, 0);
  // The most that has ever been resident shows a spike between two readings.
  const std::int64_t peak = usage.ru_maxrss * 1024;
  if (const std::int64_t before = std::exchange(peak_, peak); before != 0 && peak > before)
    row.own_high += std::max<std::int64_t>(peak - resident, 0);
  row.limit = limit.size;
  row.gpu = gpu_bytes;
  row.workers = area_.fixed().workers_bytes.load(kRelaxed);
  row.forks = area_.fixed().forks_bytes.load(kRelaxed);
  row.forks_copied = area_.fixed().forks_copied.load(kRelaxed);
  row.steps = area_.fixed().steps.load(kRelaxed);
  area_.add(row);

  const bool is_crowded =
      !is_rlimit(limit.kind) && !is_helper_ &&
      static_cast<double>(limit.used) > memory::kNearLimit * static_cast<double>(limit.size);
  is_crowded ? read_neighbours(time, in_full) : static_cast<void>(state_.neighbours = {});
  state_.limit_kind = limit.kind;
  area_.fixed().state.store_if_changed(state_);
  return Reading{row, resident};
}

void MemoryMeter::read_in_full(Ticks time, const Sizes& sizes) {
  sizes_ = sizes;
  const std::int64_t used_before = std::exchange(shared_limit_, limits_.read_shared()).used;
  is_settled_ = shared_limit_.left() > shared_limit_.size / 2 &&
                std::abs(shared_limit_.used - used_before) < shared_limit_.left() / 64;
  const std::string status = read_small_file("/proc/self/status");
  swapped_ = field_of(status, "VmSwap:");
  stack_ = field_of(status, "VmStk:");
  row_.file = field_of(status, "RssFile:");
  row_.shared = std::max<std::int64_t>(field_of(status, "RssShmem:") - ring_bytes_, 0);
  // To read what others have long shared adds nothing to the host's total.
  least_host_shared_ = std::min(least_host_shared_, limits_.host_shared());
  own_shared_ = std::min(row_.shared, limits_.host_shared() - least_host_shared_);
  // Imports are followed closely, so that they are not taken for a leak.
  const std::int64_t code = field_of(status, "VmLib:");
  const bool is_importing = std::exchange(row_.code, code) != code;
  is_settled_ &= !is_importing;
  full_due_ = next_wake_up(time, is_importing ? kTicksPerSecond / 4 : kTicksPerSecond);
  row_.oom_kills = field_of(read_small_file(limits_.oom_file()), "oom_kill");
  row_.pressure_ms = limits_.read_pressure_ms();
  if (struct statfs space{}; statfs("/dev/shm", &space) == 0) {
    const auto free = static_cast<std::int64_t>(space.f_bfree * space.f_bsize);
    if (std::abs(free - dev_shm_free_) > memory::kMiB) {
      dev_shm_free_ = free;
      dev_shm_rings_ = metering::bytes_of_rings_beside(ring_path_);
    }
    state_.dev_shm_size =
        static_cast<std::int64_t>(space.f_blocks * space.f_bsize) - dev_shm_rings_;
    row_.dev_shm = std::max<std::int64_t>(state_.dev_shm_size - free, 0);
  }
  if (unpadded(state_.oom_file) != limits_.oom_file()) {
    state_.oom_file = padded<sizeof state_.oom_file>(limits_.oom_file());
    state_.oom_folder_inode = FileId::of_folder_with(limits_.oom_file()).inode;
  }
}

// Only a walk of the page tables tells, so it gets 0.5% of the time, and less while nothing
// changes.
void MemoryMeter::read_inherited(Ticks time, std::int64_t anonymous) {
  // A helper records from its fork on, and may be gone within a second.
  if (std::exchange(inherited_due_, time + kTicksPerSecond / 2) == 0 && is_helper_) {
    most_inherited_ = inherited_ = anonymous;
    return;
  }
  const Ticks began = own_cpu_time();
  const std::string pages = read_small_file("/proc/self/smaps_rollup");
  if (pages.empty()) return;
  const Ticks shortest = std::max(200 * (own_cpu_time() - began), kTicksPerSecond / 2);
  // A page of shared memory that others map too counts for a half or less in Pss_Shmem.
  const std::int64_t mapped_by_others = std::clamp<std::int64_t>(
      2 * (row_.shared + ring_bytes_ - field_of(pages, "Pss_Shmem:")), 0, row_.shared);
  const std::int64_t inherited = std::clamp<std::int64_t>(
      field_of(pages, "Shared_Dirty:") - mapped_by_others, 0, field_of(pages, "Anonymous:"));
  const bool has_changed = std::abs(inherited - inherited_) > 4 * memory::kMiB;
  inherited_ = inherited;
  most_inherited_ = std::max(most_inherited_, inherited);
  inherited_period_ =
      has_changed ? shortest : std::clamp(inherited_period_ * 4, shortest, 16 * shortest);
  inherited_due_ = inherited < 4 * memory::kMiB ? kNever : time + inherited_period_;
}

void MemoryMeter::read_neighbours(Ticks time, bool at_once) {
  if (time < neighbours_due_ && !at_once) return;
  const Ticks began = own_cpu_time();
  state_.neighbours = limits_.read_neighbours(shared_limit_);
  neighbours_due_ = time + std::max(2000 * (own_cpu_time() - began), kTicksPerSecond);
}

}  // namespace contprof
