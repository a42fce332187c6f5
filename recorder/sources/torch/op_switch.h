// The op switch takes the op observer out of torch's path and puts it back, from any thread at any
// time.
//
// While it is out, ops are only counted, by a callback that torch samples. Torch counts down to
// the next sample on its fast path, as it does with no callback at all.
#pragma once

#include <cstdint>

#include "base/clock.h"
#include "recorder/sources/torch/abi.h"

namespace contprof::torch {

// On average, one op in this many is counted. A count finds torch's slow path cold, and makes it
// work out its callbacks twice, so it costs as much as recording many ops.
inline constexpr double kOpsPerCount = 2048;
inline constexpr double kCountCostInOps = 16;

// Makes forks safe, before the first callback is registered. False if that cannot be done.
bool prepare_op_switch(const RecordFunctionApi& api);
// The observer has been registered, or is about to be removed.
void adopt_observer(const RecordFunctionApi& api, CallbackHandle observer);
void release_observer(bool exiting);
void switch_ops(bool on);

struct OpCount {
  std::uint64_t count = 0;  // ever
  Ticks latest = 0;
};
OpCount ops_counted_on(std::uint32_t tid);
std::uint64_t ops_counted_in_all();
// The thread of the latest count, and so probably the one with most ops. 0 before the first.
std::uint32_t busy_thread();

}  // namespace contprof::torch
