#include "recorder/sources/python/kernel_thread.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <string>
#include <utility>

#include "base/background.h"
#include "base/file.h"
#include "base/own_cpu.h"
#include "base/own_files.h"
#include "base/process.h"

namespace contprof {
namespace {

constinit thread_local int task_files_kept = 0;

std::string own_task_path(std::uint32_t tid, const char* name) {
  return "/proc/self/task/" + std::to_string(tid) + "/" + name;
}

std::string read_own_task_file(std::uint32_t tid, const char* name) {
  return read_small_file(own_task_path(tid, name));
}

}  // namespace

std::string TaskFile::read() {
  constexpr unsigned kReadsBeforeKeeping = 8;
  constexpr int kMostKept = 32;
  if (!kept_ && ++reads_ > kReadsBeforeKeeping && task_files_kept < kMostKept && has_own_files()) {
    kept_ = above_standard(open(own_task_path(tid_, name_).c_str(), O_RDONLY | O_CLOEXEC));
    if (kept_) ++task_files_kept;
  }
  if (kept_) {
    std::array<char, 256> line;  // NOLINT(*-member-init)
    const ssize_t size = pread(kept_.get(), line.data(), line.size(), 0);
    if (size > 0) return {line.data(), static_cast<std::size_t>(size)};
    close();  // another thread may have the id by now
  }
  return read_own_task_file(tid_, name_);
}

void TaskFile::close() {
  if (kept_) --task_files_kept;
  kept_ = {};
  reads_ = 0;
}

std::optional<Ticks> KernelThread::read_queued() const {
  const std::string text = schedstat_.read();
  const auto ns = number_after(text, " ");
  // A kernel that has the file and does not count gives zeros.
  if (!ns || text.starts_with("0 0 0")) return std::nullopt;
  return static_cast<Ticks>(*ns / kTickNs);
}

std::optional<CpuProgress> KernelThread::sample(Ticks time) {
  const std::optional<std::int64_t> cpu_ns = cpu_ns_of(tid_);
  if (!cpu_ns) return std::nullopt;
  const Ticks before = std::exchange(sampled_at_, time);
  const std::int64_t cpu_ns_before = std::exchange(cpu_ns_, *cpu_ns);
  // A clock that goes back is a new thread's, which has been given an old id.
  if (before == 0 || *cpu_ns < cpu_ns_before) {
    queued_ = read_queued();
    return CpuProgress{.has_run = true};
  }
  CpuProgress progress{*cpu_ns != cpu_ns_before, *cpu_ns / kTickNs - cpu_ns_before / kTickNs};
  off_cpu_ += std::max<Ticks>(time - before - progress.cpu, 0);
  if (!progress.has_run) return progress;

  // A thread that ran all the time has not waited, but for a wait that was under way last time.
  const bool is_off_cpu = off_cpu_ >= ticks_from_ms(1);
  if (std::exchange(was_off_cpu_, is_off_cpu) || is_off_cpu) {
    off_cpu_ = 0;
    if (const std::optional<Ticks> queued = read_queued()) {
      progress.queued = std::max<Ticks>(*queued - queued_.value_or(*queued), 0);
      queued_ = queued;
    }
  }
  return progress;
}

KernelState KernelThread::state(const Gil& gil) const {
  const auto is_running = [this] {
    const std::optional<std::int64_t> first = cpu_ns_of(tid_);
    return first > cpu_ns_ && cpu_ns_of(tid_) > first;
  };
  if (is_running()) return {ThreadState::kRunning};

  // "running", or a call's number and arguments. A futex's first argument is its address.
  const std::string call = syscall_.read();
  if (call.starts_with("running")) return {ThreadState::kRunnable};
  if (const auto argument = number_after(call, " 0x", 16)) {
    if (gil.contains(*argument)) return {ThreadState::kAsleepOnGil};
    const auto number = number_after(call, "");
    return {ThreadState::kAsleepElsewhere, number ? static_cast<long>(*number) : -1};
  }
  // Some sandboxes lack that file, and a process that has changed its user may not read it.
  const std::string stat = read_own_task_file(tid_, "stat");
  const std::size_t name_end = stat.rfind(')');
  const bool runnable = name_end != std::string::npos && stat.compare(name_end, 3, ") R") == 0;
  return {runnable ? ThreadState::kRunnable : ThreadState::kAsleep};
}

bool KernelThread::is_the_recorders_own() const {
  return read_own_task_file(tid_, "comm").starts_with(kOwnThreadPrefix);
}

}  // namespace contprof
