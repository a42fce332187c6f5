// Tells apart the asyncio tasks that share a thread, so that one's work is not taken for
// another's progress. A context variable lists a task's open spans, and the tasks that it
// starts inherit the list. It is used only while there is a stall rule.
#pragma once

#include <Python.h>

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

}  // namespace contprof
