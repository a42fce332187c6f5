// These tell apart the asyncio tasks that share a thread, so that one's work is not taken for
// another's progress. A context variable lists a task's open spans, and the tasks that it starts
// inherit the list. It is used only while there is a stall rule.
#pragma once

#include <Python.h>

#include <cstdint>
#include <string_view>

#include "recorder/ring/ring.h"
#include "recorder/ring/span.h"

namespace contprof {

// False with a Python error set.
bool prepare_tasks();

// These two need the GIL, and never leave an error set.
OpenSpan begin_span_in_task(std::string_view name, std::string_view args);
// The running task has recorded something, so its open spans have advanced.
void advance_task();

// See HostLanguage::credit_task.
bool credit_running_task(Ring& ring);

// The rest give each asyncio task that begins a span an id, which the span carries as its number,
// and show the task to the sampler while the span is open. All of it needs the GIL.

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
