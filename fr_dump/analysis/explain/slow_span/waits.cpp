#include "fr_dump/analysis/explain/slow_span/waits.h"

#include <fmt/core.h>

#include <deque>

#include "fr_dump/analysis/explain/common/wait_graph.h"
#include "fr_dump/analysis/explain/slow_span/measures.h"
#include "fr_dump/analysis/explain/slow_span/phrases.h"
#include "fr_dump/analysis/explain/slow_span/resources.h"

namespace contprof::explain {
namespace {

constexpr std::size_t kLongestChain = 8;
constexpr std::size_t kMostSearched = 32;  // other processes, for one wait

// The waited-for work was the range's own, so its cause is the range's too.
void adopt(const Finding& behind, Finding& wait) { wait.cause = behind.cause; }

std::optional<Link> link_to_thread(const Wait& wait) {
  const auto& analysis = wait.analysis;
  const Blame& blame = wait.contribution.blame;
  const Awaits awaits = wait.awaits();
  const bool is_futex = system_call_of(analysis, wait.contribution) == "futex";
  const bool for_result = awaits == Awaits::kResult || awaits == Awaits::kEvents ||
                          (awaits == Awaits::kUnknown && blame.is_await) ||
                          (awaits == Awaits::kProcess && is_futex);
  if (!for_result && (blame.is_await || (awaits != Awaits::kLock && !is_futex)))
    return std::nullopt;
  const IntervalSet waits = long_waits(wait.contribution);
  const std::optional<Waker> waker = find_waker(*analysis.window, waits, analysis.subject.slow.tid,
                                                for_result, blame.is_await ? blame.at : nullptr);
  if (!waker || (for_result && awaits != Awaits::kResult && !waker->takes_jobs))
    return std::nullopt;
  if (std::ranges::count(wait.trail_in(wait.process), waker->tid) != 0) return std::nullopt;
  const std::string thread = "thread " + analysis.window->thread_name(waker->tid);
  Link link{&wait.process,
            analyse_thread(analysis.window, waker->tid, waits, &analysis.subject),
            thread,
            {},
            true};
  if (link.contribution() == nullptr) return std::nullopt;

  if (!for_result) {
    link.describe = [thread](const Finding& behind, Finding& finding) {
      finding.summary =
          fmt::format("waiting for a lock, probably held by {}: {}", thread, behind.summary);
      finding.evidence.emplace_back("the holder is inferred: it moved on just as the wait ended");
    };
    return link;
  }
  const Served served =
      waker->takes_jobs ? served_by(analysis, waker->tid, waits) : Served::kOwnJob;
  link.describe = [thread, served](const Finding& behind, Finding& finding) {
    if (served == Served::kProbablyOwnJob || served == Served::kProbablyOthers) {
      finding.evidence.emplace_back(
          "it may have run one long job or many; a span around each would tell");
    }
    if (served <= Served::kProbablyOwnJob) return adopt(behind, finding);
    finding.cause = Cause::kQueue;
    finding.summary =
        fmt::format("{}queued behind other jobs on {}: {}",
                    served == Served::kOthers ? "" : "probably ", thread, behind.summary);
  };
  return link;
}

// A span that is usual for its size can still be why another process was late. It is then set
// against all of its name.
std::optional<SlowSpan> large_span_within(const SpanIndex& index, Period wait) {
  std::optional<SlowSpan> found;
  for (const auto& [key, series] : index.series) {
    if (series.size_names.empty()) continue;
    const auto large = std::ranges::find_if(series.ranges, [wait](const Range& range) {
      return wait.widened(20 * kMsNs).contains(range.time) && range.ms() > wait.ms() / 2;
    });
    if (large == series.ranges.end()) continue;
    Series any_size = series;
    any_size.size_names.clear();
    SlowSpan one = with_baseline({&any_size, *large});
    if (one.baseline_count == 0 || !one.stands_out(0)) continue;
    for (std::size_t i = 0; i < series.size_names.size(); ++i)
      one.unlikeness +=
          fmt::format("{}{}={:g}", i == 0 ? "" : " and ", series.size_names[i], large->sizes[i]);
    if (!found || one.slow.ms() < found->slow.ms()) found = std::move(one);
  }
  return found;
}

// A process that serves this one has a slow span of its own within the wait.
std::optional<Link> link_to_server(const Wait& wait) {
  const SlowSpan& own = wait.analysis.subject;
  Recording* server = nullptr;
  SlowSpan slowest;
  std::size_t searched = 0;
  for (Recording& other : wait.inputs.processes) {
    if (!wait.can_lead_to(other) || ++searched > kMostSearched) continue;
    const std::int64_t shift_ns = wait.shift_to(other);
    const SpanIndex index = index_spans(other, "");
    const Period time = long_waits(wait.contribution).hull().shifted(shift_ns);
    Slowest its = find_slowest(index, other.info(), time);
    if (!its.is_slow) its = {large_span_within(index, time), true, {}};
    if (!its.worst || !its.is_slow || its.worst->name == own.name ||
        its.worst->slow.time.end_ns > own.slow.time.end_ns + shift_ns + 2 * kMsNs ||
        its.worst->extra_ms() < wait.contribution.ms / 2) {
      continue;
    }
    // Of a chain of processes that all wait, the last has the shortest span.
    if (server == nullptr || its.worst->slow.ms() < slowest.slow.ms()) {
      server = &other;
      slowest = *its.worst;
    }
  }
  if (server == nullptr) return std::nullopt;
  const std::string took = fmt::format(
      "there, \"{}\"{} took {}{}", short_text(slowest.name),
      slowest.unlikeness.empty() ? "" : ", with " + slowest.unlikeness + ",",
      format_ms(slowest.slow.ms()),
      slowest.baseline_count != 0 ? ", against a usual " + format_ms(slowest.usual_ms) : "");
  Link link{server, analyse_span(*server, slowest), process_name(*server),
            [took](const Finding& behind, Finding& finding) {
              adopt(behind, finding);
              finding.evidence.insert(finding.evidence.begin(), took);
            }};
  return link.contribution() != nullptr ? std::optional(std::move(link)) : std::nullopt;
}

std::optional<Link> link_to_worker(const Wait& wait) {
  const bool loads = wait.contribution.blame.cause == Cause::kDataLoader;
  const IntervalSet waits = long_waits(wait.contribution);
  const auto works = [loads](const Sample& one) {
    return one.stack != nullptr && (loads ? one.stack->is_loader_worker : one.stack->in_pool);
  };
  Link busiest;
  double most_ms = wait.contribution.ms / 4;
  std::size_t searched = 0;
  for (Recording& other : wait.inputs.processes) {
    if (!wait.can_lead_to(other) || other.info().host != wait.process.info().host ||
        ++searched > 4 * kMostSearched)
      continue;
    const std::shared_ptr<const WindowData> window =
        read_window(other, waits, other.coverage().has_detail_for(waits.hull()));
    for (const auto& [tid, thread] : window->threads) {
      if (std::ranges::none_of(thread.samples.items, works)) continue;
      SpanAnalysis its = analyse_thread(window, tid, waits);
      if (its.contributions.empty() || its.contributions.front().ms <= most_ms) continue;
      if (!loads && !find_waker(*window, waits, 0, true)) continue;
      most_ms = its.contributions.front().ms;
      busiest = {
          &other,
          std::move(its),
          (loads ? "the DataLoader's worker, " : "the pool's worker, ") + process_name(other),
          {}};
    }
  }
  if (busiest.contribution() != nullptr) {
    if (!loads) busiest.describe = adopt;
    return busiest;
  }
  return std::nullopt;
}

// A process with no spans can still be seen to compute throughout the wait, and to move on with it.
std::optional<Link> link_to_busy_process(const Wait& wait) {
  constexpr double kShortestMs = 200;
  if (wait.inputs.is_hang() || wait.contribution.ms < kShortestMs) return std::nullopt;
  const IntervalSet waits = long_waits(wait.contribution);
  std::size_t searched = 0;
  for (Recording& other : wait.inputs.processes) {
    if (!wait.can_lead_to(other) || other.info().host != wait.process.info().host ||
        is_distributed(other.info()) || ++searched > kMostSearched)
      continue;
    const std::shared_ptr<const WindowData> window =
        read_window(other, waits, other.coverage().has_detail_for(waits.hull()));
    const std::optional<Waker> waker = find_waker(*window, waits, 0, /*for_result=*/false);
    if (!waker) continue;
    const auto describe = [](const Finding& behind, Finding& finding) {
      adopt(behind, finding);
      finding.summary.insert(0, "probably ");
      finding.evidence.emplace_back("that process is inferred: it moved on just as the wait ended");
    };
    Link link{&other, analyse_thread(window, waker->tid, waits), process_name(other), describe,
              true};
    // One that was blocked may be a client, or another victim.
    if (link.contribution() != nullptr && link.contribution()->blame.cause != Cause::kBlocked &&
        link.contribution()->blame.cause != Cause::kQueue)
      return link;
  }
  return std::nullopt;
}

// What was recorded goes before what is inferred.
std::optional<Link> link_for(const Wait& wait) {
  const Blame& blame = wait.contribution.blame;
  const Awaits awaits = wait.awaits();
  if (blame.cause == Cause::kCollective) return link_to_late_rank(wait);
  if (std::optional<Link> link = link_to_holder(wait)) return link;
  const bool waits = blame.cause == Cause::kBlocked || blame.cause == Cause::kQueue ||
                     (blame.cause == Cause::kDataLoader && awaits != Awaits::kUnknown);
  if (!waits) return blame.cause == Cause::kEventLoop ? link_to_suspect(wait) : std::nullopt;
  if (std::optional<Link> link = link_to_dead_or_stopped(wait)) return link;
  const bool sleeps =
      system_call_of(wait.analysis, wait.contribution).ends_with("sleep") ||
      (blame.is_await && blame.at != nullptr && blame.at->innermost.function == "sleep");
  std::optional<Link> link;
  if (blame.cause == Cause::kDataLoader) link = link_to_worker(wait);
  if (blame.cause == Cause::kBlocked && !sleeps) {
    link = link_to_thread(wait);
    if (!link) link = link_to_server(wait);
    if (!link && awaits != Awaits::kNetwork) link = link_to_worker(wait);
  }
  if (!link) link = link_to_other_end(wait);
  if (!link && !sleeps) link = link_to_suspect(wait);
  const bool may_be_served =
      blame.is_await || awaits == Awaits::kEvents || awaits == Awaits::kProcess;
  return link || sleeps || !may_be_served ? link : link_to_busy_process(wait);
}

// Makes the wait's finding point at what was behind it.
void point_at(const Finding& behind, const Link& link, Finding& wait) {
  const Finding own = wait;
  wait.summary =
      fmt::format("{}waiting for {}: {}", link.is_inferred && !link.describe ? "probably " : "",
                  link.who, behind.summary);
  wait.evidence = behind.evidence;
  wait.via = std::exchange(wait.where, behind.where);
  wait.callers = behind.callers;
  wait.op = behind.op;
  wait.behind = behind.behind.value_or(behind.cause);
  if (!behind.advice.empty()) wait.advice = behind.advice;
  if (behind.rank) {
    wait.rank = behind.rank;
    wait.ranks = behind.ranks;
  }
  if (behind.verdict != Verdict::kSlow) wait.verdict = behind.verdict;
  if (link.end && !behind.where) wait.where = std::exchange(wait.via, std::nullopt);
  if (own.where) wait.evidence.push_back("the waiter itself was " + summary_with_callers(own));
  if (link.describe) link.describe(behind, wait);
}

// A Step is a thread that the chain has come to.
struct Step {
  Recording* process;
  const SpanAnalysis* analysis;
  const Contribution* contribution;
  Finding finding;
  std::optional<Link> link{};  // to what it waits for
};

Finding deadlock_of(std::span<const Step> cycle) {
  const bool is_inferred =
      std::ranges::any_of(cycle, [](const Step& step) { return step.link->is_inferred; });
  const bool is_in_one_process =
      std::ranges::count(cycle, cycle.front().process, &Step::process) == std::ssize(cycle);
  Finding finding = cycle.front().finding;
  finding.cause = Cause::kDeadlock;
  finding.verdict = Verdict::kDeadlock;
  finding.summary = is_inferred ? "probably a deadlock: " : "deadlock: ";
  finding.evidence.clear();
  finding.advice =
      cycle.size() == 1
          ? "the thread waits for itself, so do that work elsewhere or later, or use an RLock"
          : "each waits for the next, so change the order of these waits";
  for (const Step& step : cycle) {
    const WindowData& window = *step.analysis->window;
    std::string who = "thread " + window.thread_name(step.analysis->subject.slow.tid);
    if (!is_in_one_process) who += " of " + process_name(*step.process);
    const CodePath path =
        path_of(window, step.contribution->blame.via != nullptr ? step.contribution->blame.via
                                                                : step.contribution->blame.at);
    const Capture* capture = capture_of(*step.analysis, *step.contribution);
    const bool is_file_lock =
        capture != nullptr && capture->wait.kind == ThreadWait::Kind::kFileLock;
    finding.summary += fmt::format("{}{} waits{} for {}", &step == cycle.data() ? "" : "; ", who,
                                   path.in_text(), step.link->who);
    if (is_file_lock)
      finding.summary += ", which has the lock on " + short_text(capture->wait.resource, 200);
    finding.evidence.push_back(fmt::format("{} is in {}", who, path.text()));
    if (path.inside)
      finding.evidence.back() += "; the innermost frame is " + place_text(*path.inside);
    if (step.contribution->blame.cause == Cause::kGc)
      finding.evidence.emplace_back("a garbage collection has interrupted it");
    if (capture != nullptr && capture->wait.kind > ThreadWait::Kind::kThread)
      finding.evidence.push_back("it is " + step.finding.summary);
  }
  return finding;
}

Finding follow(const WaitInputs& inputs, const Contribution& contribution) {
  std::deque<Step> steps;  // each points into the link of the one before
  steps.push_back(
      {&inputs.process, &inputs.root, &contribution, finding_of(inputs.root, contribution)});
  const auto node_of = [&inputs](const Step& step) {
    const Range& range = step.analysis->subject.slow;
    const auto index = static_cast<std::size_t>(step.process - inputs.processes.data());
    return step.contribution->blame.is_await ? WaitNode{WaitNode::Kind::kTask, range.number, index}
                                             : WaitNode{WaitNode::Kind::kThread, range.tid, index};
  };
  WaitGraph graph;
  std::vector<WaitNode> trail;
  const WaitChain chain = graph.follow(node_of(steps.back()), [&](std::span<const WaitNode> path) {
    trail.assign(path.begin(), path.end());
    if (path.size() > kLongestChain) return;
    Step& last = steps.back();
    last.link =
        link_for({inputs, path, *last.process, *last.analysis, *last.contribution, last.finding});
    if (!last.link || last.link->end) return;
    if (last.link->back_to) return graph.add(path.back(), *last.link->back_to);
    const Link& link = *last.link;
    steps.push_back({link.process, &link.analysis, link.contribution(),
                     finding_of(link.analysis, *link.contribution())});
    graph.add(path.back(), node_of(steps.back()));
  });
  std::size_t end = std::min(chain.cycle_start.value_or(SIZE_MAX), steps.size() - 1);
  if (chain.cycle_start && steps.back().link) {
    steps[end].finding =
        deadlock_of(std::vector(steps.begin() + static_cast<std::ptrdiff_t>(end), steps.end()));
  } else if (Step& last = steps[end = steps.size() - 1]; last.link && last.link->end) {
    point_at(*last.link->end, *last.link, last.finding);
  }
  for (std::size_t i = end; i-- > 0;)
    point_at(steps[i + 1].finding, *steps[i].link, steps[i].finding);
  Step& first = steps.front();
  first.finding.ms = contribution.ms;
  if (first.finding.verdict == Verdict::kDeadlock) first.finding.cause = Cause::kDeadlock;
  if (&contribution == inputs.root.contributions.data())
    add_stuck_threads({inputs, trail, inputs.process, inputs.root, contribution, first.finding});
  return first.finding;
}

}  // namespace

std::vector<Finding> follow_waits(std::span<Recording> processes, Recording& process,
                                  const SpanAnalysis& analysis) {
  const WaitInputs inputs{processes, JobClock(processes), process, analysis};
  std::vector<Finding> findings;
  for (const Contribution& contribution : analysis.contributions) {
    Finding finding = follow(inputs, contribution);
    const auto same = std::ranges::find_if(findings, [&](const Finding& other) {
      const bool goes_by_op = !finding.where && !analysis.subject.group.empty();
      return other.cause == finding.cause && other.where == finding.where &&
             (!goes_by_op || other.op == finding.op) && other.rank == finding.rank;
    });
    if (same != findings.end()) {
      same->ms += finding.ms;
    } else {
      findings.push_back(std::move(finding));
    }
  }
  std::ranges::stable_sort(findings, std::greater(), &Finding::ms);
  return findings;
}

const std::vector<Failure>& WaitInputs::failures() const {
  if (!known_failures) known_failures = failures_in(processes);
  return *known_failures;
}

bool Wait::can_lead_to(const Recording& other) const {
  return std::ranges::none_of(trail, [&](const WaitNode& node) {
    const Recording& seen = inputs.processes[node.process];
    const bool is_same_rank =
        seen.info().rank.value_or(RankInfo()).rank == other.info().rank.value_or(RankInfo()).rank;
    return seen.info().pid == other.info().pid && seen.info().host == other.info().host &&
           is_same_rank;
  });
}

std::vector<std::uint32_t> Wait::trail_in(const Recording& other) const {
  std::vector<std::uint32_t> tids;
  for (const WaitNode& node : trail) {
    if (&inputs.processes[node.process] == &other && node.kind == WaitNode::Kind::kThread)
      tids.push_back(static_cast<std::uint32_t>(node.id));
  }
  return tids;
}

WaitNode Wait::node_of(const Recording& other, std::uint32_t tid) const {
  return {WaitNode::Kind::kThread, tid, static_cast<std::size_t>(&other - inputs.processes.data())};
}

}  // namespace contprof::explain
