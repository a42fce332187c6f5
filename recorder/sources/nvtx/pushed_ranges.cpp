#include "recorder/sources/nvtx/pushed_ranges.h"

#include <pthread.h>

#include <algorithm>
#include <limits>
#include <new>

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
  const Frame* outer = innermost(domain, size_);
  const std::int64_t level = outer != nullptr ? outer->level + outer->given_up_above + 1 : 0;
  if (size_ == kCapacity) make_room();
  Frame& frame = frames_[size_++];
  frame = {domain, level, 0, frame.range};
  Range& range = ranges_[frame.range];
  range.span = {};
  return {range, as_level(level)};
}

int PushedRanges::pop(nvtxDomainHandle_t domain) {
  Frame* frame = innermost(domain, size_);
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

PushedRanges::Frame* PushedRanges::innermost(nvtxDomainHandle_t domain, std::size_t below) {
  while (below-- > 0) {
    if (frames_[below].domain == domain) return &frames_[below];
  }
  return nullptr;
}

void PushedRanges::make_room() {
  constexpr std::size_t kMiddle = kCapacity / 2;
  Frame& victim = frames_[kMiddle];
  if (Frame* outer = innermost(victim.domain, kMiddle)) {
    outer->given_up_above += victim.given_up_above + 1;
  }
  ranges_[victim.range].give_up(0);
  remove(&victim);
}

void PushedRanges::remove(Frame* frame) {
  std::rotate(frame, frame + 1, frames_.data() + size_);
  --size_;
}

}  // namespace contprof::nvtx
