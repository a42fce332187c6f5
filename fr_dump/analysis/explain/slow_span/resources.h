// These name what a thread waits for, from the capture that was taken while it waited.
#pragma once

#include "fr_dump/analysis/explain/common/code_path.h"
#include "fr_dump/analysis/explain/slow_span/span_analysis.h"

namespace contprof::explain {

// It is null unless the thread was blocked for most of the contribution, and captured meanwhile.
const Capture* capture_of(const SpanAnalysis& analysis, const Contribution& contribution);
// "writing to stderr, a pipe that is full,". It is empty if the kind is not known.
std::string wait_text(const ThreadWait& wait);

// The last mark of that name in these times whose argument `key` has that value.
const StateMark* mark_about(const WindowData& window, std::string_view name, std::string_view key,
                            std::int64_t value, const IntervalSet& times);
CodePath path_of(const WindowData& window, const Stack* stack);
// "the parent process bash (pid 7)".
std::string other_process_name(const WindowData& window, const StateMark& process);
// "is in step (env.py:8), waiting for a lock".
std::string other_process_state(const WindowData& window, const StateMark& process);

// Says who has the other end, whether a fork is to blame, and what exception is being handled.
void add_resource_evidence(const SpanAnalysis& analysis, const Contribution& contribution,
                           Finding& finding);
// The same of a fork, for a waiter that may be a child with no recording.
void add_fork_evidence(const WindowData& window, std::uint32_t waiter, const ThreadWait& wait,
                       const IntervalSet& times, Finding& finding);

}  // namespace contprof::explain
