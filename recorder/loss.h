// A Loss is one of the ways in which the recorder can lose something. Each has a counter in the
// ring.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace contprof {

// The numbers are stored in rings. Dumps store the names. Add at the end.
enum class Loss : std::uint8_t {
  kOverviewOverwritten,
  kDetailOverwritten,
  kOverwrittenDuringDump,
  kNoThreadSlot,
  kNoFreeChunk,
  kTooManyOpen,
  kHiddenWhileOpen,
  kTextCut,
  kBadValue,
  kNoticeDropped,
  kSampleUnreadable,
  kSampleLate,
  kGpuDropped,
  kGpuUntimed,
  kGpuUnfinished,
  kGpuFlushLate,
  kStreamDropped,
  kNativeStackMissed,
  kCollectiveMissed,
  kTaskUnseen,
};

struct LossTraits {
  std::string_view name;
  std::string_view meaning;
  bool hides_time = false;  // totals of time come out too small
};

inline constexpr std::array kLosses{
    LossTraits{"overview_overwritten", "older events gave way to newer ones", true},
    LossTraits{"detail_overwritten", "older events gave way to newer ones", true},
    LossTraits{"overwritten_during_dump", "events were overwritten before the dump reached them",
               true},
    LossTraits{"no_thread_slot", "events came from more threads than fit; raise buffer", true},
    LossTraits{"no_free_chunk", "events found every chunk in use; raise buffer", true},
    LossTraits{"too_many_open", "ranges were given up because too many were open", true},
    LossTraits{"hidden_while_open", "spans were not visible until they ended; raise buffer"},
    LossTraits{"text_cut", "names or arguments were shortened or forgotten"},
    LossTraits{"bad_value", "counters, observations or GPU readings had no usable value"},
    LossTraits{"notice_dropped", "slow ranges came too fast for the triggers to see them all"},
    LossTraits{"sample_unreadable", "stacks changed while they were being read"},
    LossTraits{"sample_late", "sampling rounds were missed on a busy machine"},
    LossTraits{"gpu_dropped", "CUPTI dropped records, or delivered ones that it cannot read", true},
    LossTraits{"gpu_untimed", "CUPTI gave no valid time for GPU work", true},
    LossTraits{"gpu_unfinished", "GPU work was under way at a dump, so its end is never known",
               true},
    LossTraits{"gpu_flush_late", "dumps lack the latest GPU work, as CUPTI did not answer in time",
               true},
    LossTraits{"stream_dropped", "events never reached the stream, as its disk was slow or full",
               true},
    LossTraits{"native_stack_missed", "threads' native stacks could not be read"},
    LossTraits{"collective_missed", "collectives were not seen, or their end was not"},
    LossTraits{"task_unseen", "what asyncio tasks did was left out, as there were too many"},
};

// Null for a loss that only a reader counts, or that a later version has added.
constexpr const LossTraits* loss_named(std::string_view name) {
  for (const LossTraits& loss : kLosses) {
    if (loss.name == name) return &loss;
  }
  return nullptr;
}

}  // namespace contprof
