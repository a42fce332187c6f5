#include "triggers/native_stack_capture.h"

#include "recorder/sources/native_stacks/stacks.h"

namespace contprof {

void NativeStackCapture::serve() {
  // Peers that share one trouble all ask at about the same time.
  constexpr Ticks kSameLook = ticks_from_ms(100);
  const std::lock_guard lock(mutex_);
  const Ticks asked_at = asked_at_.exchange(0);
  const NativeStacks mode = mode_.load();
  if (asked_at == 0 || asked_at - last_ < kSameLook || mode == NativeStacks::kOff) return;
  last_ = asked_at;
  record_native_stacks(asked_at, mode == NativeStacks::kAll);
}

}  // namespace contprof
