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

// These name marks. docs/format.md has their arguments.
inline constexpr std::string_view kGpuErrorName = "GPU error";
inline constexpr std::string_view kGpuOutOfMemoryName = "GPU out of memory";
inline constexpr std::string_view kUncaughtExceptionName = "uncaught exception";
inline constexpr std::string_view kOriginalExceptionName = "original exception";
inline constexpr std::string_view kExceptionTextName = "exception text";
inline constexpr std::string_view kHandledExceptionName = "exception being handled";
inline constexpr std::string_view kFatalSignalName = "fatal signal";
inline constexpr std::string_view kSignalSentName = "signal sent";
inline constexpr std::string_view kExitName = "process exits";
inline constexpr std::string_view kProcessEndedName = "process ended";
inline constexpr std::string_view kOtherProcessName = "other process";
inline constexpr std::string_view kThreadAtForkName = "parent's thread at the fork";
// This counts the ranges of 1 ms or more whose thread had just computed with denormal numbers.
inline constexpr std::string_view kDenormalsName = "denormal_ranges";

// The plugins for inference servers write these. docs/serving.md has their arguments.
inline constexpr std::string_view kRequestName = "request";
inline constexpr std::string_view kFirstTokenName = "ttft";
inline constexpr std::string_view kNextTokenName = "itl";
inline constexpr std::string_view kTokeniseName = "tokenise";
inline constexpr std::string_view kGrammarName = "compile_grammar";
inline constexpr std::string_view kEngineStepName = "engine_step";
inline constexpr std::string_view kRequestPhaseName = "request_phase";
inline constexpr std::string_view kEnginePausedName = "engine_paused";

inline constexpr std::string_view kPaceAttachment = "pace";
// This annotation is the wait for a DataLoader to start, as at the beginning of an epoch.
inline constexpr std::string_view kLoaderStartName = "enumerate(DataLoader)#DataLoader.__iter__";

// With the graph's id, this names a kernel event that stands for a whole launch of that graph.
inline constexpr std::string_view kWholeGraphPrefix = "CUDA graph ";
// This is the function of the frame between a signal handler and the code that it interrupted.
inline constexpr std::string_view kSignalFrameName = "<signal>";

}  // namespace contprof
