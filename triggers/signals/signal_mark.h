// This records what is known of a fatal signal: who sent it, or what was at the faulting address.
#pragma once

#include "recorder/ring/control_block.h"

namespace contprof {

// It may touch the disk.
void record_fatal_signal(const SignalDetail& detail, std::uint32_t tid);

}  // namespace contprof
