#include "recorder/sources/heap/samples.h"

#include <sys/mman.h>

#include <cerrno>
#include <cmath>

namespace contprof::heap {
namespace {
namespace slots {

constexpr Address kFree = 0;
constexpr Address kBusy = 1;
// A thread may overwrite the countdown that begins its sampling, so it looks again after this much.
constexpr std::int64_t kNoSampling = 1 << 20;

struct Content {
  std::atomic<std::uint64_t> serial;
  std::atomic<std::int64_t> bytes;
  std::atomic<std::int64_t> interval;
  std::atomic<Address> caller;
  std::atomic<std::size_t> depth;
  std::array<std::atomic<Address>, kMostFrames> codes;
  std::array<std::atomic<std::int32_t>, kMostFrames> positions;
};

// A thread borrows one to read its own stack.
struct StackReader {
  std::atomic<bool> is_taken{false};
  std::unique_ptr<InterpreterReader> reader;
  std::vector<RawFrame> frames;
};

constinit std::array<std::atomic<Address>, kSlots> addresses{};
// These two are never freed, since a thread may be taking a sample at any later time.
std::atomic<Content*> contents{nullptr};
std::atomic<std::array<StackReader, 4>*> readers{nullptr};

std::atomic<std::int64_t> mean_interval{0};  // 0 while nothing is sampled
// The exponential distribution with a mean of 256, in equally likely steps.
constinit std::array<std::atomic<std::int32_t>, 256> gaps{};
std::atomic<std::uint64_t> serials{0};
std::atomic<std::int64_t> lost{0};
std::atomic<Ticks> time_spent{0};

void vacate(std::size_t slot, Address address) {
  if (address <= kBusy || !addresses[slot].compare_exchange_strong(address, kBusy)) return;
  const std::uint64_t tag = std::uint64_t{0xff} << (slot % kSlotsPerBucket * 8);
  detail::tags[slot / kSlotsPerBucket].fetch_and(~tag);
  addresses[slot].store(kFree, std::memory_order_release);
}

void read_stack_into(Content& content) {
  content.depth.store(0, kRelaxed);
  auto* pool = readers.load(std::memory_order_acquire);
  if (pool == nullptr) return;
  for (StackReader& one : *pool) {
    if (one.is_taken.exchange(true, std::memory_order_acquire)) continue;
    if (one.reader->read_own_frames(one.frames)) {
      const std::size_t depth = std::min(one.frames.size(), kMostFrames);
      for (std::size_t i = 0; i < depth; ++i) {
        content.codes[i].store(one.frames[i].code, kRelaxed);
        content.positions[i].store(static_cast<std::int32_t>(one.frames[i].position), kRelaxed);
      }
      content.depth.store(depth, kRelaxed);
    }
    return one.is_taken.store(false, std::memory_order_release);
  }
  lost.fetch_add(1, kRelaxed);
}

void keep(const void* block, std::size_t bytes, const void* caller, std::int64_t interval) {
  const std::uint64_t hash = detail::hash_of(block);
  const std::size_t bucket = detail::bucket_of(hash);
  for (std::size_t way = 0; way < kSlotsPerBucket; ++way) {
    const std::size_t slot = bucket * kSlotsPerBucket + way;
    if (Address seen = kFree; !addresses[slot].compare_exchange_strong(seen, kBusy)) continue;
    Content& content = contents.load(std::memory_order_acquire)[slot];
    content.serial.store(serials.fetch_add(1, kRelaxed) + 1, kRelaxed);
    std::atomic_thread_fence(std::memory_order_release);
    content.bytes.store(static_cast<std::int64_t>(bytes), kRelaxed);
    content.interval.store(interval, kRelaxed);
    content.caller.store(reinterpret_cast<Address>(caller), kRelaxed);
    read_stack_into(content);
    detail::tags[bucket].fetch_or(detail::tag_of(hash) << (way * 8));
    return addresses[slot].store(reinterpret_cast<Address>(block), std::memory_order_release);
  }
  lost.fetch_add(1, kRelaxed);
}

void draw(detail::Countdown& countdown, std::int64_t interval) {
  const std::uint64_t count = countdown.draws.load(kRelaxed) + 1;
  countdown.draws.store(count, kRelaxed);
  std::uint64_t random = count * 0x9e3779b97f4a7c15U + detail::hash_of(&countdown);
  random = (random ^ random >> 31) * 0xbf58476d1ce4e5b9U;
  const std::int64_t step = interval / 256;
  // The jitter keeps samples from falling into step with a loop's allocations.
  const auto jitter = static_cast<std::int64_t>((random >> 24 & 0xff) * step / 256);
  countdown.interval.store(interval, kRelaxed);
  countdown.bytes_left.store(
      interval == 0 ? kNoSampling : gaps[random >> 56].load(kRelaxed) * step + jitter, kRelaxed);
}

}  // namespace slots
}  // namespace

void detail::forget(const void* block) noexcept {
  const std::size_t first = bucket_of(hash_of(block)) * kSlotsPerBucket;
  const auto address = reinterpret_cast<Address>(block);
  for (std::size_t slot = first; slot < first + kSlotsPerBucket; ++slot) {
    if (slots::addresses[slot].load(kRelaxed) == address) slots::vacate(slot, address);
  }
}

void detail::sample(const void* block, std::size_t bytes, const void* caller,
                    Countdown& countdown) noexcept {
  const std::int64_t drawn_from = countdown.interval.load(kRelaxed);
  const std::int64_t interval = slots::mean_interval.load(std::memory_order_acquire);
  slots::draw(countdown, interval);
  if (interval == 0 || drawn_from == 0) return;
  const int saved_errno = errno;
  const Ticks began = now();
  slots::keep(block, bytes, caller, drawn_from);
  // A thread that was preempted here has not been held up by us.
  slots::time_spent.fetch_add(std::min(now() - began, kTicksPerSecond / 2000), kRelaxed);
  errno = saved_errno;
}

bool begin_sampling(const InterpreterReader* reader, std::int64_t interval) {
  if (slots::contents.load() == nullptr) {
    void* memory = mmap(nullptr, kSlots * sizeof(slots::Content), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return false;
    for (int i = 0; i < 256; ++i)
      slots::gaps[i].store(static_cast<std::int32_t>(-256 * std::log((i + 0.5) / 256)));
    slots::contents.store(static_cast<slots::Content*>(memory));
  }
  if (reader != nullptr && slots::readers.load() == nullptr) {
    auto pool = std::make_unique<std::array<slots::StackReader, 4>>();
    for (slots::StackReader& one : *pool) {
      one.reader = std::make_unique<InterpreterReader>(reader->layout(), reader->memory());
      one.frames.reserve(PythonStack::kMaxFrames);
    }
    slots::readers.store(pool.release());
  }
  end_sampling();
  take_counts();
  set_interval(interval);
  for (detail::Countdown& countdown : detail::countdowns) slots::draw(countdown, interval);
  return true;
}

void set_interval(std::int64_t interval) { slots::mean_interval.store(interval); }

void end_sampling() {
  set_interval(0);
  for (std::size_t slot = 0; slot < kSlots; ++slot) drop_sample(slot);
}

// The readers would read the parent, and a slot may be busy for good.
void forget_samples_after_fork() {
  if (slots::contents.load() == nullptr) return;
  set_interval(0);
  slots::readers.store(nullptr);
  for (auto& tags : detail::tags) tags.store(0, kRelaxed);
  for (auto& address : slots::addresses) address.store(slots::kFree, kRelaxed);
}

std::uint64_t serial_in(std::size_t slot) {
  const bool is_live = slots::addresses[slot].load(std::memory_order_acquire) > slots::kBusy;
  return is_live ? slots::contents.load()[slot].serial.load(kRelaxed) : 0;
}

std::optional<Sample> read_sample(std::size_t slot, std::uint64_t serial) {
  if (serial_in(slot) != serial) return std::nullopt;
  const slots::Content& content = slots::contents.load()[slot];
  const auto bytes = static_cast<double>(content.bytes.load(kRelaxed));
  const double chance = -std::expm1(-bytes / static_cast<double>(content.interval.load(kRelaxed)));
  Sample sample{bytes > 0 ? bytes / chance : 0, content.caller.load(kRelaxed), {}};
  sample.frames.resize(std::min(content.depth.load(kRelaxed), kMostFrames));
  for (std::size_t i = 0; i < sample.frames.size(); ++i) {
    sample.frames[i].code = content.codes[i].load(kRelaxed);
    sample.frames[i].position = content.positions[i].load(kRelaxed);
  }
  std::atomic_thread_fence(std::memory_order_acquire);
  return serial_in(slot) == serial ? std::optional(std::move(sample)) : std::nullopt;
}

void drop_sample(std::size_t slot) { slots::vacate(slot, slots::addresses[slot].load()); }

SampleCounts take_counts() { return {slots::lost.exchange(0), slots::time_spent.exchange(0)}; }

}  // namespace contprof::heap
