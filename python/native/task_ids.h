// Gives each asyncio task that begins a span an id, which the span carries as its number, and
// shows the task to the sampler while the span is open. All of it needs the GIL.
#pragma once

#include <Python.h>

#include <cstdint>

#include "recorder/ring/span.h"

namespace contprof {

struct TaskTicket {
  std::uint64_t id = 0;        // 0 outside a task
  const void* task = nullptr;  // only compared
};

// For a span that has just begun. It never leaves an error set.
TaskTicket join_running_task(const OpenSpan& span);
// As end_span().
void end_span_of_task(const TaskTicket& ticket, const OpenSpan& span, std::string_view name,
                      std::string_view args, Flags flags = 0);

}  // namespace contprof
