#include "fr_dump/analysis/explain/slow_span/phrases.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "dump/rank_status/stack_tracker.h"
#include "fr_dump/analysis/explain/slow_span/measures.h"

namespace contprof::explain {
namespace {

constexpr std::size_t kMostCallers = 8;

std::string_view wait_phrase(const SpanAnalysis& analysis, const Contribution& contribution) {
  const Stack* at = contribution.blame.at;
  switch (at != nullptr ? at->awaits : Awaits::kUnknown) {
    case Awaits::kLock:
      return "waiting for a lock";
    case Awaits::kResult:
      return contribution.blame.is_await ? "awaiting a result" : "waiting for another thread";
    case Awaits::kProcess:
      return "waiting for another process";
    case Awaits::kNetwork:
      return "waiting for the network";
    case Awaits::kEvents:
      return "awaiting, with the event loop idle,";
    default:
      break;
  }
  if (contribution.blame.is_await) return "awaiting";
  const std::string_view call = system_call_of(analysis, contribution);
  if (call.ends_with("sleep")) return "sleeping";
  return call == "futex" ? "waiting for a lock" : "blocked";
}

std::string op_phrase(const SpanAnalysis& analysis, const Contribution& contribution,
                      std::string_view op) {
  constexpr std::array kPhrases{"{}", "more ops, such as {},", "bigger inputs to {}", "slower {}"};
  return fmt::format(fmt::runtime(kPhrases[index_of(change_of(analysis, contribution, op))]),
                     short_text(op));
}

std::string phrase_of(const SpanAnalysis& analysis, const Contribution& contribution,
                      const std::string& op) {
  const Blame& blame = contribution.blame;
  const std::string other = blame.tid != 0 ? analysis.window->thread_name(blame.tid) : "";
  const std::string_view label = blame.label != nullptr ? blame.label->name : "";
  switch (blame.cause) {
    case Cause::kGc:
      return fmt::format("garbage collection, {}{}", label.substr(label.starts_with("gc ") ? 3 : 0),
                         other.empty() ? "," : ", by thread " + other);
    case Cause::kGil:
      return "waiting for the GIL" + (other.empty() ? "" : ", held by thread " + other);
    case Cause::kBlocked:
      return std::string(wait_phrase(analysis, contribution));
    case Cause::kPython:
      return blame.at != nullptr && blame.at->imports ? "importing a module" : "running Python";
    case Cause::kOp:
      return op.empty() ? "torch ops or other native code" : op_phrase(analysis, contribution, op);
    case Cause::kCompile:
      return label == "recompile" ? "torch.compile recompiling" : "torch.compile compiling";
    case Cause::kCpuStarved:
      return blame.is_stop ? "no thread of the process ran, last seen" : "waiting for a CPU";
    case Cause::kDataLoader:
      return "waiting for the DataLoader";
    case Cause::kEventLoop:
      return "the event loop was held up by other work";
    case Cause::kQueue:
      return blame.at != nullptr ? "waiting for its turn" : "queued before it was served";
    case Cause::kGpu:
      return "the GPU was busy with " + short_text(op) +
             (contribution.path.empty() ? "" : "; waited for");
    case Cause::kGpuSync:
      return fmt::format("{} {}",
                         label.ends_with("Synchronize") ? "synchronising with the GPU by"
                                                        : "the blocking CUDA call",
                         short_text(label));
    case Cause::kCollective:
      return "waiting in a collective";
    case Cause::kGpuError:
    case Cause::kUnknown:
      break;
  }
  return "unknown: nothing was recorded of this time";
}

}  // namespace

std::string place_text(const CodeLine& at) {
  return fmt::format("{} ({}:{})", short_text(at.function), short_text(base_name(at.file)),
                     at.line);
}

CodeLine line_of(const Frame& frame) {
  return {std::string(frame.function), std::string(frame.file), frame.line};
}

Finding finding_of(const SpanAnalysis& analysis, const Contribution& contribution) {
  const Blame& blame = contribution.blame;
  Finding finding;
  finding.cause = blame.cause;

  finding.ms = contribution.ms;
  if (const auto& place = analysis.window->info.rank; place && blame.cause != Cause::kCollective) {
    finding.rank = place->rank;
    finding.ranks = {place->rank};
  }
  std::vector<Frame> path = contribution.path;
  const bool names_compiled = blame.cause == Cause::kCompile && blame.label != nullptr &&
                              !blame.label->code.function.empty() &&
                              (path.empty() || distance_from_user(blame.label->code.file) <=
                                                   distance_from_user(path.back().file));
  if (names_compiled) path.push_back(blame.label->code);
  if (!path.empty()) finding.where = line_of(path.back());
  for (std::size_t i = 2; i <= std::min(path.size(), kMostCallers + 1); ++i) {
    finding.callers.push_back(line_of(path[path.size() - i]));
  }
  if (blame.via != nullptr) finding.via = line_of(blame.via->line());
  if (blame.label != nullptr && blame.cause != Cause::kGc && blame.cause != Cause::kCompile) {
    finding.op = KernelNames().readable(blame.label->name);
  }

  finding.summary = phrase_of(analysis, contribution, finding.op);
  if (finding.where) {
    finding.summary += (names_compiled ? " " : " in ") + place_text(*finding.where);
  } else if (finding.summary.ends_with(',')) {
    finding.summary.pop_back();
  }
  finding.evidence = evidence_for(analysis, contribution);
  return finding;
}

}  // namespace contprof::explain
