// These keep NVTX's open ranges, both those that are pushed and those that are started.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "recorder/ring/current.h"
#include "recorder/ring/span.h"
#include "recorder/sources/nvtx/label.h"

namespace contprof::nvtx {

// An open range. It keeps its label, of which the ring may hold only a part until the end.
struct OpenRange {
  OpenSpan span;
  Label label;  // unset unless the span was recorded

  void begin(Flags flags) {
    span = begin_span(label.name.view(), label.args.view(), Category::kNvtx, flags);
  }

  void end(Flags flags) const {
    if (span.epoch == 0) return;
    end_span(span, label.name.view(), label.args.view(), Category::kNvtx, flags);
  }

  // Ends it as unfinished, to make room for a newer one.
  void give_up(Flags flags) const {
    if (current_ring() == nullptr || attached_epoch() != span.epoch) return;
    count_loss(Loss::kTooManyOpen);
    end(flags | kUnfinished);
  }
};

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
    OpenRange& range;  // not yet begun
    int level;
  };
  Pushed push(nvtxDomainHandle_t domain);
  // The level of the range that ended.
  int pop(nvtxDomainHandle_t domain);

 private:
  static constexpr std::size_t kCapacity = 64;

  struct StackEntry {
    nvtxDomainHandle_t domain;
    std::int64_t level;
    std::int64_t given_up_above;  // ranges of its domain whose pops come before its own
    std::uint8_t range;           // in `ranges_`; frames beyond `size_` hold the free ones
  };

  PushedRanges();
  static void at_thread_exit(void* ranges);
  StackEntry* innermost(nvtxDomainHandle_t domain, std::size_t below);
  void make_room();
  void remove(StackEntry* frame);

  std::size_t size_ = 0;
  std::array<StackEntry, kCapacity> frames_{};
  std::array<OpenRange, kCapacity> ranges_;
};

// These keep the process's start/end ranges, which any thread may end. Their number is limited, so
// that ones that never end leave the ring room for other open work. An old one then gives way.

nvtxRangeId_t start_range(const Label& label);
// For a range that is not recorded.
nvtxRangeId_t unused_range_id();
// Ignores an id that is not open.
void end_started_range(nvtxRangeId_t id);

}  // namespace contprof::nvtx
