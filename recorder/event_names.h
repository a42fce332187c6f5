// These are the names and reasons that the recorder writes and that readers go by. They are part of
// the file format.
#pragma once

#include <string_view>

namespace contprof {

inline constexpr std::string_view kOpGapName = "ops not recorded";
inline constexpr std::string_view kGpuGapName = "GPU not recorded";
// These two are values of a gap's argument `reason`.
inline constexpr std::string_view kBudgetReason = "max_overhead";
inline constexpr std::string_view kPauseReason = "paused by contprof ctl";

// These two name marks. docs/format.md has their arguments.
inline constexpr std::string_view kGpuErrorName = "GPU error";
inline constexpr std::string_view kUncaughtExceptionName = "uncaught exception";

// With the graph's id, this names a kernel event that stands for a whole launch of that graph.
inline constexpr std::string_view kWholeGraphPrefix = "CUDA graph ";
// This is the function of the frame between a signal handler and the code that it interrupted.
inline constexpr std::string_view kSignalFrameName = "<signal>";

}  // namespace contprof
