#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "recorder/sources/nvtx/range.h"

namespace contprof::nvtx {

// One thread's push/pop stacks, one for each domain, interleaved in one array. When that is
// full, a range from the middle gives way: the outer ones say what the thread is at, and a
// program that forgets to pop still has its newest recorded.
class PushedRanges {
 public:
  static constexpr int kError = -1;

  // Allocates on a thread's first call, and is null if that fails. Ranges that are open when
  // the thread exits end as unfinished.
  static PushedRanges* of_this_thread();

  struct Pushed {
    Range& range;  // not yet begun
    int level;
  };
  Pushed push(nvtxDomainHandle_t domain);
  // The level of the range that ended.
  int pop(nvtxDomainHandle_t domain);

 private:
  static constexpr std::size_t kCapacity = 64;

  struct Frame {
    nvtxDomainHandle_t domain;
    std::int64_t level;
    std::int64_t given_up_above;  // ranges of its domain whose pops come before its own
    std::uint8_t range;           // in `ranges_`; frames beyond `size_` hold the free ones
  };

  PushedRanges();
  static void at_thread_exit(void* ranges);
  Frame* innermost(nvtxDomainHandle_t domain, std::size_t below);
  void make_room();
  void remove(Frame* frame);

  std::size_t size_ = 0;
  std::array<Frame, kCapacity> frames_{};
  std::array<Range, kCapacity> ranges_;
};

}  // namespace contprof::nvtx
