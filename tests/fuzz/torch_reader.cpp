// The input's pieces are the files of torch's flight recorder for ranks 0, 1 and so on, as pickles
// or JSON. Those that are accepted are explained together. Each is also read as a snapshot of GPU
// memory, or as a dump's report of memory.
#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/analysis/explain/memory/diagnosis.h"
#include "fr_dump/analysis/explain/memory/gpu_memory.h"
#include "fr_dump/input/job/torch_job.h"
#include "fr_dump/input/memory/reports.h"
#include "tests/fuzz/support.h"

namespace contprof::fuzz {

namespace {

void explain_as_memory(std::string_view file, const DataLimits& limits) {
  try {
    if (is_head_of_gpu_snapshot(file)) {
      const GpuSnapshot snapshot = read_gpu_snapshot("snapshot", read_from(file), limits);
      require(!explain::explain_snapshot(snapshot, {}).advice.empty(), "there is no advice");
    } else if (const MemoryReport report = parse_memory_report(file); !report.history.empty()) {
      require(!explain::diagnose(report, nullptr, {}).text.empty(), "there is no diagnosis");
      explain::diagnose_others(report);
    }
  } catch (const BadData&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  constexpr DataLimits kSmall{.file_bytes = 1 << 15, .memory_bytes = 1 << 18, .depth = 8};
  // A job of a million ranks takes seconds to list, and shows nothing new.
  constexpr std::uint32_t kMostRanksExplained = 4096;
  std::vector<flight_recorder::TorchDump> dumps;
  std::size_t rank = 0;
  for (const std::string_view file : pieces_of({reinterpret_cast<const char*>(data), size})) {
    explain_as_memory(file, kSmall);
    try {
      dumps.push_back(
          flight_recorder::read_dump("rank" + std::to_string(rank++), read_from(file), kSmall));
    } catch (const BadData& error) {
      require(std::string_view(error.what()).find("; ") != std::string_view::npos,
              "a refusal gives no mend");
    }
  }
  const RankSet ranks = ranks_of_torch_dumps(dumps);
  if (ranks.world_size > kMostRanksExplained) return 0;
  const auto answer = explain::explain_job({ranks, {}, {}}).value_or(explain::Explanation());
  require(!answer.summary.empty(), "there is no answer");
  for (const explain::Finding& finding : answer.findings) {
    require(!finding.advice.empty(), "a finding gives no advice");
    require(finding.verdict == explain::Verdict::kStraggler || finding.ms == 0 ||
                finding.verdict == explain::Verdict::kMismatch ||
                finding.verdict == explain::Verdict::kSkipped,
            "a wait is given a length that the files do not have");
  }
  return 0;
}

}  // namespace contprof::fuzz
