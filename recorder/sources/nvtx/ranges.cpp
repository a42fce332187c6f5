#include "recorder/sources/nvtx/ranges.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <limits>
#include <new>
#include <optional>

namespace contprof::nvtx {
namespace {

constinit thread_local PushedRanges* mine = nullptr;
// Unlike a static's guard, this recovers from a fork.
pthread_once_t key_once = PTHREAD_ONCE_INIT;
pthread_key_t exit_key;
bool has_key = false;

int as_level(std::int64_t level) {
  return static_cast<int>(std::min<std::int64_t>(level, std::numeric_limits<int>::max()));
}

constexpr std::size_t kSlots = 1024;
// The spare slots keep searches short.
constexpr std::size_t kMostOpen = kSlots * 3 / 4;
constexpr nvtxRangeId_t kFree = 0;
// Nobody waits for such a slot, so a fork that catches one loses only the slot.
constexpr nvtxRangeId_t kBusy = 1;

// A range's slot is its id modulo kSlots.
constinit std::array<std::atomic<nvtxRangeId_t>, kSlots> ids{};
// Optional, so that they start as zeros and take no room in the library's file.
constinit std::array<std::optional<OpenRange>, kSlots> ranges{};
constinit std::atomic<nvtxRangeId_t> next_id{kBusy + 1};
constinit std::atomic<std::size_t> open_count{0};

bool claim(std::size_t slot) {
  nvtxRangeId_t held = ids[slot].load(kRelaxed);
  const bool is_full = open_count.load(kRelaxed) >= kMostOpen;
  const bool suits = is_full ? held > kBusy : held == kFree;
  if (!suits || !ids[slot].compare_exchange_strong(held, kBusy)) return false;
  if (is_full) {
    if (const auto& old = ranges[slot]) old->give_up(kOverlapping);
  } else {
    open_count.fetch_add(1, kRelaxed);
  }
  return true;
}

}  // namespace

PushedRanges::PushedRanges() {
  for (std::size_t i = 0; i < kCapacity; ++i) frames_[i].range = static_cast<std::uint8_t>(i);
}

PushedRanges* PushedRanges::of_this_thread() {
  if (mine != nullptr) [[likely]] {
    return mine;
  }
  pthread_once(&key_once, [] { has_key = pthread_key_create(&exit_key, at_thread_exit) == 0; });
  if (!has_key) return nullptr;
  mine = new (std::nothrow) PushedRanges;
  pthread_setspecific(exit_key, mine);
  return mine;
}

void PushedRanges::at_thread_exit(void* ranges) {
  auto* self = static_cast<PushedRanges*>(ranges);
  while (self->size_ > 0) self->ranges_[self->frames_[--self->size_].range].end(kUnfinished);
  mine = nullptr;
  delete self;
}

PushedRanges::Pushed PushedRanges::push(nvtxDomainHandle_t domain) {
  const StackEntry* outer = innermost(domain, size_);
  const std::int64_t level = outer != nullptr ? outer->level + outer->given_up_above + 1 : 0;
  if (size_ == kCapacity) make_room();
  StackEntry& frame = frames_[size_++];
  frame = {domain, level, 0, frame.range};
  OpenRange& range = ranges_[frame.range];
  range.span = {};
  return {range, as_level(level)};
}

int PushedRanges::pop(nvtxDomainHandle_t domain) {
  StackEntry* frame = innermost(domain, size_);
  if (frame == nullptr) return kError;
  const int level = as_level(frame->level + frame->given_up_above);
  if (frame->given_up_above > 0) {
    --frame->given_up_above;
  } else {
    ranges_[frame->range].end(0);
    remove(frame);
  }
  return level;
}

PushedRanges::StackEntry* PushedRanges::innermost(nvtxDomainHandle_t domain, std::size_t below) {
  while (below-- > 0) {
    if (frames_[below].domain == domain) return &frames_[below];
  }
  return nullptr;
}

void PushedRanges::make_room() {
  constexpr std::size_t kMiddle = kCapacity / 2;
  StackEntry& victim = frames_[kMiddle];
  if (StackEntry* outer = innermost(victim.domain, kMiddle)) {
    outer->given_up_above += victim.given_up_above + 1;
  }
  ranges_[victim.range].give_up(0);
  remove(&victim);
}

void PushedRanges::remove(StackEntry* frame) {
  std::rotate(frame, frame + 1, frames_.data() + size_);
  --size_;
}

nvtxRangeId_t unused_range_id() { return next_id.fetch_add(1, kRelaxed); }

nvtxRangeId_t start_range(const Label& label) {
  for (std::size_t tries = 0; tries < kSlots; ++tries) {
    const nvtxRangeId_t id = unused_range_id();
    const std::size_t slot = id % kSlots;
    if (!claim(slot)) continue;
    ranges[slot].emplace(OpenRange{{}, label}).begin(kOverlapping);
    ids[slot].store(id, std::memory_order_release);
    return id;
  }
  count_loss(Loss::kTooManyOpen);
  return unused_range_id();
}

void end_started_range(nvtxRangeId_t id) {
  const std::size_t slot = id % kSlots;
  if (id <= kBusy || !ids[slot].compare_exchange_strong(id, kBusy)) return;
  if (const auto& range = ranges[slot]) range->end(kOverlapping);
  ids[slot].store(kFree, std::memory_order_release);
  open_count.fetch_sub(1, kRelaxed);
}

}  // namespace contprof::nvtx
