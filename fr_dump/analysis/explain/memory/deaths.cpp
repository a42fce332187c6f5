// This says what memory had to do with a death. It names the OOM killer only if a counter shows it.
#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "fr_dump/analysis/explain/memory/gpu_memory.h"
#include "fr_dump/analysis/explain/memory/job_memory.h"
#include "recorder/args.h"

namespace contprof::explain {
namespace {
namespace dying {

constexpr double kAtLimit = 0.9;
// Whatever kills a process for a spike does so within this time.
constexpr double kWatchdogPeriodS = 15;
constexpr std::int64_t kSameMoment = 3 * memory::kSecond;

// The victim may have no recording, and the count may have risen just before its last reading.
bool shows_oom_kill(const MemoryReport& report, const Failure& failure) {
  if (report.pid == failure.pid && was_oom_killed(report)) return true;
  const memory::Floor kills(report.history, &memory::Row::oom_kills);
  return (was_near_oom(report) || !report.counts_kills_of_host) &&
         kills.at(failure.time_ns + kSameMoment) - kills.at(failure.time_ns - kSameMoment) > 0.5;
}

void add_gpu(const JobMemory::Process& process, Finding& finding) {
  if (!process.gpu) return;
  Finding of_gpu = explain_snapshot(*process.gpu, process.report.history);
  finding.summary += ". " + of_gpu.summary;
  finding.evidence.insert(finding.evidence.begin(), of_gpu.evidence.begin(), of_gpu.evidence.end());
  finding.advice = of_gpu.advice;
  finding.bytes = of_gpu.bytes;
}

}  // namespace dying
}  // namespace

Finding finding_with_memory(std::span<Recording> recordings, const Failure& failure) {
  Finding finding = failure.finding();
  const std::string_view kind = text_arg(failure.args, "failure");
  if (kind == "cuda_memory" || kind == "host_memory") finding.cause = Cause::kMemory;
  const JobMemory job(recordings, *failure.recording);
  const JobMemory::Process* victim = job.find(failure.pid);
  const JobMemory::Process* seen = victim ? victim : job.find(failure.recording->info().pid);
  if (seen == nullptr) return finding;
  if (kind == "cuda_memory") {
    dying::add_gpu(*seen, finding);
    return finding;
  }

  const MemoryReport& report = seen->report;
  const bool is_kill = failure.kind == Failure::Kind::kKill && !failure.is_ordinary;
  const bool is_rlimit = memory::is_rlimit(report.limit_kind);
  const bool is_at_limit = share_used(report) >= dying::kAtLimit && (victim || !is_rlimit);
  const bool is_oom_kill =
      is_kill && !failure.has_sender && (failure.signal.empty() || failure.signal == "SIGKILL") &&
      std::ranges::any_of(job.processes(),
                          [&](auto& one) { return dying::shows_oom_kill(one.report, failure); });
  // Native code aborts, or follows a null pointer, when an allocation fails.
  const bool may_be_refusal = failure.kind == Failure::Kind::kSignal || kind == "resource_limit";
  if (is_oom_kill || (is_at_limit && (is_kill || (is_rlimit && may_be_refusal))))
    finding.cause = Cause::kMemory;

  std::optional<Refusal> refusal;
  if (kind == "host_memory")
    refusal = {std::clamp(number_arg(failure.args, "requested_bytes").value_or(0), 0.0, 1e18),
               failure.path};
  const bool is_shared = kind == "shared_memory" || (finding.cause == Cause::kMemory && !is_rlimit);
  const Diagnosis diagnosis = job.diagnose(*seen, refusal, /*is_alone=*/!is_shared);
  if (finding.cause == Cause::kMemory) {
    if (is_kill) {
      std::string what = is_oom_kill ? "was killed by the OOM killer (SIGKILL)" : failure.what;
      if (what.ends_with(',')) what.pop_back();
      finding.summary = failure.who + " " + what;
      finding.where.reset();
      finding.callers.clear();
      if (!failure.path.lines.empty())
        finding.evidence.insert(finding.evidence.begin(),
                                "it was last seen" + failure.path.in_text());
    }
    finding.summary += ", at " + use_text(report);
    add_diagnosis(diagnosis, finding);
    return finding;
  }
  // It may have been killed by a watchdog with a limit of its own, or for quite another reason.
  const bool is_large =
      diagnosis.bytes >
      std::max(100.0 * memory::kMiB, static_cast<double>(report.history.back().own_high) / 5);
  if (!is_large || diagnosis.kind == Diagnosis::Kind::kSteady || (!victim && !is_shared))
    return finding;
  const bool is_old = diagnosis.age_s > dying::kWatchdogPeriodS;
  if (!diagnosis.is_change() || is_old || !(is_kill || is_shared)) {
    finding.evidence.push_back("besides, " + diagnosis.text);
    return finding;
  }
  add_diagnosis(diagnosis, finding);
  if (is_kill)
    finding.evidence.push_back("nothing shows that it was killed for that: it was at " +
                               use_text(report));
  finding.advice = diagnosis.advice;
  return finding;
}

}  // namespace contprof::explain
