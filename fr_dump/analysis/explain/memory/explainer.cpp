// This explains memory in a process that lives: at a limit, on a GPU, or on its way to either.
#include <algorithm>

#include "base/text.h"
#include "fr_dump/analysis/explain/memory/gpu_memory.h"
#include "fr_dump/analysis/explain/memory/job_memory.h"

namespace contprof::explain {
namespace {

// A span that is slower than usual by more than this is the bigger news.
double weight_in_ms(double bytes) {
  return 1000 * std::clamp(bytes / (128 * memory::kMiB), 1.0, 5.0);
}

Explanation answer_with(Finding finding, const RecordingInfo& info, Priority priority) {
  Explanation answer;
  if (is_distributed(info)) finding.ranks = {finding.rank.emplace(info.rank->rank)};
  answer.incident = info.trigger.incident;
  answer.asides = {finding.summary};
  answer.weight = priority == Priority::kSlow ? weight_in_ms(finding.bytes) : 0;
  answer.lead_with({std::move(finding)}, priority);
  return answer;
}

// Warming up and loading look like a leak for a while, and a spike that passed did no harm.
bool is_worth_telling(const Diagnosis& diagnosis, const MemoryReport& report) {
  const auto own = static_cast<double>(report.history.back().own_high);
  switch (diagnosis.kind) {
    case Diagnosis::Kind::kFragmented:
      if (diagnosis.level_s > 0 && diagnosis.bytes < 256.0 * memory::kMiB) return false;
      [[fallthrough]];
    case Diagnosis::Kind::kGrowth:
      return diagnosis.seconds >= 5 && diagnosis.level_s < 60 &&
             diagnosis.bytes > std::max(48.0 * memory::kMiB, own / 20);
    case Diagnosis::Kind::kSpike:
      return report.history.back().end_ns - report.history.front().begin_ns > 8 * memory::kSecond &&
             diagnosis.bytes > std::max(256.0 * memory::kMiB, own / 2);
    case Diagnosis::Kind::kLevelled:
      // A model is loaded before the steps begin.
      if (diagnosis.steps < 20) return false;
      [[fallthrough]];
    case Diagnosis::Kind::kCopied:
      return diagnosis.bytes > 256.0 * memory::kMiB && diagnosis.level_s < 60;
    case Diagnosis::Kind::kOthers:
      return diagnosis.bytes > 256.0 * memory::kMiB &&
             (share_used(report) > 0.9 || 2 * report.history.back().dev_shm > report.dev_shm_size);
    default:
      return false;
  }
}

}  // namespace

std::optional<Explanation> explain_memory(const Question& question) {
  const std::span<Recording> recordings = question.recordings;
  const auto is_dead = [](const Recording& one) { return is_of_death(one.info().trigger); };
  if (recordings.empty() || std::ranges::any_of(recordings, is_dead)) return std::nullopt;
  Recording& first = *std::ranges::min_element(recordings, {}, [](const Recording& one) {
    const TriggerKind& kind = one.info().trigger.kind;
    return std::pair(kind != TriggerKind::kMemory, kind == TriggerKind::kPeer);
  });
  const JobMemory job(recordings, first);
  const JobMemory::Process* subject = job.find(first.info().pid);
  if (subject == nullptr) return std::nullopt;
  const MemoryReport& report = subject->report;
  if (subject->gpu)
    return answer_with(explain_snapshot(*subject->gpu, report.history), first.info(),
                       Priority::kFault);

  const Trigger& trigger = first.info().trigger;
  const bool has_fired = trigger.kind == TriggerKind::kMemory;
  const Diagnosis diagnosis =
      job.diagnose(*subject, {}, /*is_alone=*/has_fired && memory::is_rlimit(report.limit_kind));
  Finding finding;
  finding.cause = Cause::kMemory;
  finding.verdict = Verdict::kMemory;
  if (has_fired) finding.summary = short_text(trigger.reason, 300);
  add_diagnosis(diagnosis, finding);
  if (has_fired) return answer_with(std::move(finding), first.info(), Priority::kFault);

  if (finding.where && finding.where->file.starts_with("<frozen importlib")) return std::nullopt;
  finding.evidence.push_back("it is at " + use_text(report));
  const bool is_news = is_worth_telling(diagnosis, report);
  if (is_news && !trigger.subject)
    return answer_with(std::move(finding), first.info(), Priority::kSlow);
  const bool is_passing = diagnosis.kind == Diagnosis::Kind::kSteady ||
                          diagnosis.kind == Diagnosis::Kind::kGrowth ||
                          diagnosis.kind == Diagnosis::Kind::kSpike;
  if (!is_news && (is_passing || diagnosis.bytes < 100.0 * memory::kMiB)) return std::nullopt;
  Explanation aside;
  aside.weight = -1;
  aside.notes = aside.asides = {diagnosis.text};
  return aside;
}

}  // namespace contprof::explain
