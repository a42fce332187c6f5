#include "fr_dump/analysis/explain/slow_span/waits.h"

#include <fmt/core.h>

#include "fr_dump/analysis/explain/common/wait_graph.h"
#include "fr_dump/analysis/explain/slow_span/measures.h"
#include "fr_dump/analysis/explain/slow_span/phrases.h"

namespace contprof::explain {
namespace {

constexpr std::size_t kLongestChain = 4;
constexpr std::size_t kMostSearched = 32;  // other processes, for one wait

Awaits awaits_of(const Contribution& contribution) {
  return contribution.blame.at != nullptr ? contribution.blame.at->awaits : Awaits::kUnknown;
}

// The waited-for work was the range's own, so its cause is the range's too.
void adopt(const Finding& behind, Finding& wait) { wait.cause = behind.cause; }

std::optional<Link> link_to_thread(const Wait& wait) {
  const auto& analysis = wait.analysis;
  const Blame& blame = wait.contribution.blame;
  const Awaits awaits = awaits_of(wait.contribution);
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
  const std::string thread = "thread " + analysis.window->thread_name(waker->tid);
  Link link{&wait.process, analyse_thread(analysis.window, waker->tid, waits), thread, {}};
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

// A process that serves this one has a slow span of its own within the wait.
std::optional<Link> link_to_server(const Wait& wait) {
  const SlowSpan& own = wait.analysis.subject;
  Recording* server = nullptr;
  SlowSpan slowest;
  std::size_t searched = 0;
  for (Recording& other : wait.processes) {
    if (!wait.can_lead_to(other) || ++searched > kMostSearched) continue;
    const std::int64_t shift_ns = wait.shift_to(other);
    const SpanIndex index = index_spans(other, "");
    const Slowest its =
        find_slowest(index, other.info(), long_waits(wait.contribution).hull().shifted(shift_ns));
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
      "there, \"{}\" took {}{}", short_text(slowest.name), format_ms(slowest.slow.ms()),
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
  for (Recording& other : wait.processes) {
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
  if (loads && wait.processes.size() == 1)
    wait.finding.evidence.emplace_back("give the whole dump folder to see what its workers did");
  return std::nullopt;
}

std::optional<Link> link_for(const Wait& wait) {
  const Blame& blame = wait.contribution.blame;
  const Awaits awaits = awaits_of(wait.contribution);
  if (blame.cause == Cause::kCollective) return link_to_late_rank(wait);
  if (blame.cause == Cause::kDataLoader && awaits != Awaits::kUnknown) return link_to_worker(wait);
  const bool sleeps =
      system_call_of(wait.analysis, wait.contribution).ends_with("sleep") ||
      (blame.is_await && blame.at != nullptr && blame.at->innermost.function == "sleep");
  if (blame.cause != Cause::kBlocked || sleeps) return std::nullopt;
  if (std::optional<Link> link = link_to_thread(wait)) return link;
  if (std::optional<Link> link = link_to_server(wait)) return link;
  return awaits != Awaits::kNetwork ? link_to_worker(wait) : std::nullopt;
}

// Makes the wait's finding point at what was behind it.
void point_at(const Finding& behind, const Link& link, Finding& wait) {
  wait.summary = fmt::format("waiting for {}: {}", link.who, behind.summary);
  wait.evidence = behind.evidence;
  if (wait.where) wait.evidence.push_back("it waited for that in " + place_text(*wait.where));
  wait.via = std::exchange(wait.where, behind.where);
  wait.callers = behind.callers;
  wait.op = behind.op;
  wait.behind = behind.behind.value_or(behind.cause);
  if (behind.rank) {
    wait.rank = behind.rank;
    wait.ranks = behind.ranks;
  }
  if (link.describe) link.describe(behind, wait);
}

Finding follow(std::span<Recording> processes, const JobClock& clock, Recording& process,
               const SpanAnalysis& analysis, const Contribution& contribution) {
  const auto node_of = [&processes](const Recording& owner, const SpanAnalysis& of,
                                    const Contribution& part) {
    const Range& range = of.subject.slow;
    const auto index = static_cast<std::size_t>(&owner - processes.data());
    return part.blame.is_await ? WaitNode{WaitNode::Kind::kTask, range.number, index}
                               : WaitNode{WaitNode::Kind::kThread, range.tid, index};
  };
  // Each link is what the finding with the same index waited for.
  std::vector<Finding> findings{finding_of(analysis, contribution)};
  std::vector<Link> links;
  std::vector<const Recording*> trail;
  WaitGraph graph;
  graph.follow(node_of(process, analysis, contribution), [&](std::span<const WaitNode> path) {
    if (path.size() > kLongestChain) return;
    const Link* last = links.empty() ? nullptr : &links.back();
    Recording& here = processes[path.back().process];
    trail.push_back(&here);
    std::optional<Link> link =
        link_for({processes, clock, trail, here, last != nullptr ? last->analysis : analysis,
                  last != nullptr ? *last->contribution() : contribution, findings.back()});
    if (!link) return;
    findings.push_back(finding_of(link->analysis, *link->contribution()));
    graph.add(path.back(), node_of(*link->process, link->analysis, *link->contribution()));
    links.push_back(std::move(*link));
  });
  for (std::size_t i = links.size(); i-- > 0;) point_at(findings[i + 1], links[i], findings[i]);
  return findings.front();
}

}  // namespace

std::vector<Finding> follow_waits(std::span<Recording> processes, Recording& process,
                                  const SpanAnalysis& analysis) {
  const JobClock clock(processes);
  std::vector<Finding> findings;
  for (const Contribution& contribution : analysis.contributions) {
    Finding finding = follow(processes, clock, process, analysis, contribution);
    const auto same = std::ranges::find_if(findings, [&finding](const Finding& other) {
      return other.cause == finding.cause && other.where == finding.where &&
             other.rank == finding.rank;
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

bool Wait::can_lead_to(const Recording& other) const {
  return std::ranges::none_of(trail, [&other](const Recording* seen) {
    return seen == &other || (seen->info().pid == other.info().pid &&
                              seen->info().host == other.info().host && !other.info().rank);
  });
}

std::string process_name(const Recording& process) {
  const RecordingInfo& info = process.info();
  return is_distributed(info) ? fmt::format("rank {}", info.rank->rank)
                              : fmt::format("pid {}", info.pid);
}

}  // namespace contprof::explain
