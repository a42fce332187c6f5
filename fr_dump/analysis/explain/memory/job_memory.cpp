#include "fr_dump/analysis/explain/memory/job_memory.h"

#include <fmt/core.h>

#include <algorithm>

namespace contprof::explain {

JobMemory::JobMemory(std::span<Recording> recordings, Recording& first) {
  constexpr std::size_t kMostRead = 128;
  std::vector<Recording*> read{&first};
  for (Recording& other : recordings) {
    if (&other != &first && other.info().host == first.info().host && read.size() < kMostRead)
      read.push_back(&other);
  }
  for (Recording* recording : read) {
    RecordedMemory memory = read_memory(*recording);
    // A snapshot is taken also with counters=off.
    if (memory.gpu && memory.report_of(recording->info().pid) == nullptr) {
      memory.reports.emplace_back().pid = recording->info().pid;
      memory.reports.back().history.emplace_back();
    }
    for (MemoryReport& report : memory.reports) {
      if (find(report.pid) != nullptr) continue;
      Process& process = processes_.emplace_back(Process{recording, std::move(report), {}});
      if (process.has_own_recording()) process.gpu = std::exchange(memory.gpu, {});
    }
  }
}

const JobMemory::Process* JobMemory::find(std::uint32_t pid) const {
  const auto found = std::ranges::find(processes_, pid, [](auto& one) { return one.report.pid; });
  return found != processes_.end() ? &*found : nullptr;
}

Diagnosis JobMemory::diagnose(const Process& subject, const std::optional<Refusal>& refusal,
                              bool is_alone) const {
  const auto weight = [](const Diagnosis& one) { return std::pair(one.is_change(), one.bytes); };
  std::vector<std::pair<const Process*, Diagnosis>> all;
  for (const Process& process : processes_) {
    if (is_alone && &process != &subject) continue;
    Recording* own = process.has_own_recording() ? process.recording : nullptr;
    all.emplace_back(&process, explain::diagnose(process.report, own,
                                                 &process == &subject ? refusal : std::nullopt));
  }
  if (std::optional<Diagnosis> forks = is_alone ? std::nullopt : diagnose_forks(subject.report))
    all.emplace_back(&subject, std::move(*forks));
  const auto top = std::ranges::max_element(all, {}, [&](auto& one) { return weight(one.second); });
  const Process& culprit = *top->first;
  Diagnosis best = top->second;
  if (culprit.report.is_helper) {
    best.text = fmt::format("in the worker with pid {}, {}", culprit.report.pid, best.text);
  } else if (&culprit != &subject) {
    best.text = fmt::format("in {}, {}", process_name(*culprit.recording), best.text);
  }

  // Workers and ranks run the same code, so they have the same fault.
  double changed = 0;
  double alike_bytes = 0;
  std::size_t alike = 0;
  for (const auto& [process, one] : all) {
    if (one.is_change()) changed += one.bytes;
    if (process == &culprit || one.kind != best.kind || one.bytes < best.bytes / 4) continue;
    alike_bytes += one.bytes;
    ++alike;
  }
  if (alike != 0 && best.kind != Diagnosis::Kind::kSteady) {
    best.bytes += alike_bytes;
    best.evidence.insert(best.evidence.begin(),
                         fmt::format("it is alike in {} processes of the job, with {} in all",
                                     alike + 1, size_text(best.bytes)));
  }
  if (const std::int64_t workers = subject.report.history.back().workers;
      workers > 64 * memory::kMiB)
    best.evidence.push_back("the workers' own memory is " +
                            size_text(static_cast<double>(workers)));

  // A helper's count of others would include its parent.
  const auto parent =
      std::ranges::find(processes_, false, [](auto& one) { return one.report.is_helper; });
  const Process& witness =
      subject.report.is_helper && parent != processes_.end() ? *parent : subject;
  std::optional<Diagnosis> others = is_alone ? std::nullopt : diagnose_others(witness.report);
  if (!others || (best.is_change() && others->bytes < 2 * changed)) return best;
  if (best.is_change()) others->evidence.push_back("besides, " + best.text);
  return *others;
}

void add_diagnosis(const Diagnosis& diagnosis, Finding& finding) {
  std::string text = diagnosis.text;
  if (!finding.summary.empty()) text[0] = static_cast<char>(std::toupper(text[0]));
  finding.summary += (finding.summary.empty() ? "" : ". ") + text;
  finding.bytes = diagnosis.bytes;
  finding.evidence.insert(finding.evidence.begin(), diagnosis.evidence.begin(),
                          diagnosis.evidence.end());
  if (finding.cause != Cause::kMemory) return;
  diagnosis.path.point(finding);
  finding.advice = diagnosis.advice;
}

}  // namespace contprof::explain
