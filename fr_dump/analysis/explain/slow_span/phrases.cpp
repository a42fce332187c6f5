#include "fr_dump/analysis/explain/slow_span/phrases.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "dump/rank_status/stack_tracker.h"
#include "fr_dump/analysis/explain/slow_span/measures.h"
#include "fr_dump/analysis/explain/slow_span/resources.h"

namespace contprof::explain {
namespace {

constexpr std::size_t kMostCallers = 8;

std::string wait_phrase(const SpanAnalysis& analysis, const Contribution& contribution) {
  if (const Capture* capture = capture_of(analysis, contribution)) {
    if (std::string text = wait_text(capture->wait); !text.empty()) return text;
  }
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
  constexpr std::array kOfOne{"{}", "more ops, such as {},", "bigger inputs to {}", "slower {}"};
  constexpr std::array kOfMany{"ops, most of all {},", kOfOne[1], "bigger inputs to ops such as {}",
                               "slower ops, such as {},"};
  const WindowData& window = *analysis.window;
  const std::span<const Range> slow = slow_ranges(analysis);
  const bool is_one = tally(window, &Thread::ops, slow, op).ms >=
                      0.5 * std::min(contribution.ms, tally(window, &Thread::ops, slow, "").ms);
  return fmt::format(
      fmt::runtime((is_one ? kOfOne : kOfMany)[index_of(change_of(analysis, contribution, op))]),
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
      return wait_phrase(analysis, contribution);
    case Cause::kPython:
      return blame.at != nullptr && blame.at->imports ? "importing a module" : "running Python";
    case Cause::kOp:
      if (!op.empty() && (analysis.subject.slow.flags & kUnfinished) != 0 &&
          capture_of(analysis, contribution) != nullptr)
        return "blocked inside " + short_text(op);
      return op.empty() ? "torch ops or other native code" : op_phrase(analysis, contribution, op);
    case Cause::kCompile:
      return label == "recompile" ? "torch.compile recompiling" : "torch.compile compiling";
    case Cause::kCpuStarved:
      return blame.is_stop ? "no thread of the process ran, last seen" : "waiting for a CPU";
    case Cause::kDataLoader:
      return "waiting for the DataLoader";
    case Cause::kEventLoop:
      return "the event loop was blocked by other work";
    case Cause::kQueue:
      return blame.at != nullptr ? "waiting for its turn" : "queued before it was served";
    case Cause::kGpu:
      if (analysis.subject.slow.is_gpu_bound())
        return "the work that it launched on the GPU" +
               (op.empty() ? "" : ", most of all " + short_text(op));
      return "the GPU was busy with " + short_text(op) +
             (contribution.path.empty() ? "" : "; waited for");
    case Cause::kGpuSync:
      return fmt::format("{} {}",
                         label.ends_with("Synchronize") ? "synchronising with the GPU by"
                                                        : "the blocking CUDA call",
                         short_text(label));
    case Cause::kCollective:
      return "waiting in a collective";
    default:
      break;
  }
  return "unknown: nothing was recorded of this time";
}

std::string_view advice_for(Cause cause) {
  switch (cause) {
    case Cause::kGc:
      return "call gc.freeze() after start-up, or make fewer objects that refer to others";
    case Cause::kGil:
      return "move that thread's work to another process, or make it shorter";
    case Cause::kCompile:
      return "warm up with each shape first, or mark the sizes that vary as dynamic";
    case Cause::kCpuStarved:
      return "look at the host: give the process more CPUs, or fewer neighbours";
    case Cause::kDataLoader:
      return "make that part of loading faster, or raise num_workers";
    case Cause::kEventLoop:
      return "run that work off the event loop, as with asyncio.to_thread()";
    case Cause::kGpuSync:
      return "keep the value on the GPU, or read it later";
    default:
      return {};
  }
}

bool blocks_event_loop(const SpanAnalysis& analysis, const Contribution& contribution) {
  const Blame& blame = contribution.blame;
  const bool is_own_work = blame.cause == Cause::kBlocked || blame.cause == Cause::kPython ||
                           blame.cause == Cause::kOp || blame.cause == Cause::kGpuSync;
  return is_own_work && analysis.subject.group.empty() && !blame.is_await && blame.at != nullptr &&
         blame.at->in_event_loop && blame.at->awaits != Awaits::kEvents;
}

}  // namespace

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
  finding.advice = advice_for(blame.cause);
  if (blocks_event_loop(analysis, contribution)) {
    finding.summary += ", which blocked the event loop";
    finding.evidence.emplace_back("meanwhile its event loop could run nothing else");
    finding.advice = advice_for(Cause::kEventLoop);
  }
  add_reasons(analysis, contribution, finding);
  add_resource_evidence(analysis, contribution, finding);
  return finding;
}

}  // namespace contprof::explain
