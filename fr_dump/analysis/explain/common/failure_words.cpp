#include "fr_dump/analysis/explain/common/failure_words.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/quantities.h"
#include "base/text.h"
#include "recorder/args.h"

namespace contprof::explain {
namespace {

struct KnownFailure {
  std::string_view name;  // the argument `failure`, as python/contprof/_failures.py gives it
  std::string_view advice;
  bool is_effect = false;
};

constexpr std::array kKnownFailures{
    KnownFailure{"disk_full", "look at the host: that file system is full, so free or enlarge it"},
    KnownFailure{"shared_memory",
                 "look at the host: shared memory ran out, so enlarge /dev/shm, as with --shm-size",
                 true},
    KnownFailure{"write_failed", "look at the host: a write failed, most often on a full disk"},
    KnownFailure{"storage", "look at the host: its storage failed, or is no longer mounted"},
    KnownFailure{"network", "look at the network, and at the host that was called"},
    KnownFailure{"permission", "look at the host: the program's user lacks a permission"},
    KnownFailure{"missing_file",
                 "check the path, and whether another process moves or deletes the file"},
    KnownFailure{
        "truncated_file",
        "the file is truncated; check whether another thread or process writes it while it "
        "is read, and see this job's threads with fr-dump --full"},
    KnownFailure{
        "file_limit",
        "look in the code for files that are never closed, or raise the host's limit with ulimit"},
    KnownFailure{"resource_limit",
                 "look at the host's limits on memory and threads, and for a leak"},
    KnownFailure{"host_memory", "look at the code: it needs more memory than its limit allows"},
    KnownFailure{"port_in_use", "look at the host: another process has that port"},
    KnownFailure{"pickling",
                 "look at the code: an object that is sent to another process cannot be pickled"},
    KnownFailure{"cuda_memory", "look at the code: it needs more memory than the GPU has left"},
    KnownFailure{"gpu_hardware", "look at the host: the GPU or its driver has failed"},
    KnownFailure{
        "cuda_kernel",
        "look at the code: an earlier kernel failed, and CUDA_LAUNCH_BLOCKING=1 gives its line"},
    KnownFailure{"cuda_fork", "look at the code: CUDA does not work after a fork, so use spawn"},
    KnownFailure{"cuda",
                 "CUDA_LAUNCH_BLOCKING=1 gives the line, and dmesg shows a fault of the host"},
    KnownFailure{"nccl", "look at the host and its network; NCCL_DEBUG=WARN says more"},
    KnownFailure{
        "unused_parameters",
        "look at the code: DDP found unused parameters, so use them all in the loss, or set "
        "find_unused_parameters=True"},
    KnownFailure{"worker_died", "look at the worker process, which died first", true},
    KnownFailure{"peer_lost", "look at the process at the other end, which went first", true},
    KnownFailure{"timeout", "look at what it waited for, which did not answer in time", true},
};

struct KnownSignal {
  std::string_view name;
  std::string_view meaning;
  std::string_view advice;
};

constexpr std::string_view kNativeBug =
    "look at the code: a native library has a bug, or is misused";
constexpr std::array kKnownSignals{
    KnownSignal{"SIGSEGV", "a segmentation fault", kNativeBug},
    KnownSignal{"SIGFPE", "an arithmetic fault", "look at the code: native code divided by zero"},
    KnownSignal{"SIGABRT", "an abort",
                "look at the code: a native library gave up, and stderr says why"},
    KnownSignal{"SIGBUS", "a bus error",
                "look at the host: a mapped file was truncated, or /dev/shm is full"},
    KnownSignal{"SIGILL", "an illegal instruction",
                "look at the host: a library was built for another processor"},
    KnownSignal{
        "SIGKILL", "",
        "look at the host: dmesg tells of the kernel's kills, and a scheduler's log of its own"},
    KnownSignal{"SIGPIPE", "a broken pipe",
                "look at the process at the other end, which went first"},
    KnownSignal{"SIGHUP", "a hangup",
                "its terminal closed; run it under a service manager or setsid"},
    KnownSignal{"SIGXCPU", "the limit on CPU time", "look at the host's limits, with ulimit"},
    KnownSignal{"SIGXFSZ", "the limit on a file's size", "look at the host's limits, with ulimit"},
};

template <typename Row, std::size_t size>
Row row_named(const std::array<Row, size>& rows, std::string_view name) {
  const auto* found = std::ranges::find(rows, name, &Row::name);
  return found != rows.end() ? *found : Row{};
}

}  // namespace

std::string exception_text(std::string_view args) {
  const std::string_view type = text_arg(args, "type");
  const std::string_view number = text_arg(args, "errno");
  const std::string_view error = text_arg(args, "error");
  std::string name = type.empty() ? "an exception" : short_text(type);
  if (error.empty() || type.ends_with(error)) return name;
  return fmt::format("{} ({}{}{})", name, short_text(number), number.empty() ? "" : ": ",
                     short_text(error));
}

std::string space_text(std::string_view args) {
  const std::string_view mount = text_arg(args, "file_system");
  const auto bytes = [args](std::string_view key) {
    const double value = number_arg(args, key).value_or(0);
    return format_bytes(value > 0 && value < 1e18 ? static_cast<std::uint64_t>(value) : 0);
  };
  if (mount.empty()) return {};
  return fmt::format("the file system {} has {} of free space, of {}", short_text(mount),
                     bytes("free_bytes"), bytes("total_bytes"));
}

std::string signal_text(std::string_view signal) {
  const std::string_view meaning = row_named(kKnownSignals, signal).meaning;
  return short_text(signal) + (meaning.empty() ? "" : fmt::format(", {},", meaning));
}

std::string_view advice_for_failure(std::string_view args) {
  return row_named(kKnownFailures, text_arg(args, "failure")).advice;
}

std::string_view advice_for_signal(std::string_view signal) {
  return row_named(kKnownSignals, signal).advice;
}

bool is_effect_of_another(std::string_view args) {
  const std::string_view type = text_arg(args, "type");
  return row_named(kKnownFailures, text_arg(args, "failure")).is_effect || type == "EOFError" ||
         type.ends_with("TimeoutError") || type.ends_with("queue.Empty") ||
         type.ends_with("CalledProcessError");
}

}  // namespace contprof::explain
