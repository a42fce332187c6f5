// The TaskTable lists the asyncio tasks that have an open span. The Python layer fills it, and the
// sampler reads it.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/clock.h"
#include "recorder/ring/shared_bytes.h"
#include "recorder/sources/python/own_memory.h"

namespace contprof {

// None of these addresses keeps anything alive.
struct TaskFacts {
  std::uint64_t id = 0;
  std::uint64_t epoch = 0;  // of the ring that its spans are in
  Ticks since = 0;          // from when it has had an open span
  std::uint64_t tid = 0;
  Address thread_state = 0;
  Address task = 0;
  Address weak_reference = 0;  // points to `task` for as long as that lives
  Address coroutine = 0;
  Address context = 0;
};

// Writers take turns, by holding the GIL.
struct TaskTable {
  static constexpr std::uint32_t kPlaces = 8192;

  std::atomic<std::uint32_t> places_ever_used;
  std::array<std::atomic<Ticks>, kPlaces> since;  // as in `facts`, or 0 if the place is free
  std::array<Published<TaskFacts>, kPlaces> facts;
};

inline constinit TaskTable task_table{};

}  // namespace contprof
