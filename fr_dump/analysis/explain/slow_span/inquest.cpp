#include "fr_dump/analysis/explain/slow_span/inquest.h"

#include <algorithm>
#include <utility>

#include "fr_dump/analysis/explain/slow_span/measures.h"
#include "fr_dump/analysis/explain/slow_span/phrases.h"
#include "fr_dump/analysis/explain/slow_span/slowest.h"
#include "fr_dump/analysis/explain/slow_span/wakers.h"
#include "fr_dump/model/wording.h"

namespace contprof::causes {
namespace {

constexpr std::size_t kLongestTrail = 4;
constexpr std::size_t kMostSearched = 32;  // other processes, for one wait

// The waited-for work was the range's own, so its cause is the range's too.
void adopt(const Finding& behind, Finding& wait) { wait.cause = behind.cause; }

}  // namespace

std::vector<Finding> Inquest::findings_of(Process& process, const Examination& found) {
  std::vector<Finding> findings;
  for (const Share& share : found.shares) {
    Finding finding = follow(process, found, share);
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

Finding Inquest::follow(Process& process, const Examination& found, const Share& share) {
  Finding finding = finding_of(found, share);
  if (trail_.size() >= kLongestTrail) return finding;
  trail_.push_back(&process);
  const Blame& blame = share.blame;
  const Awaits awaits = blame.at != nullptr ? blame.at->awaits : Awaits::kUnknown;
  const bool sleeps =
      system_call_of(found, share).ends_with("sleep") ||
      (blame.is_await && blame.at != nullptr && blame.at->innermost.function == "sleep");
  if (blame.cause == Cause::kCollective) into_ranks(process, found, share, finding);
  bool may_be_for_workers = blame.cause == Cause::kDataLoader && awaits != Awaits::kUnknown;
  if (blame.cause == Cause::kBlocked && !sleeps) {
    const bool is_followed =
        into_thread(process, found, share, finding) || into_server(process, found, share, finding);
    may_be_for_workers = !is_followed && awaits != Awaits::kNetwork;
  }
  if (may_be_for_workers) into_workers(process, share, finding);
  trail_.pop_back();
  return finding;
}

std::optional<Finding> Inquest::top_finding(Process& process, const Examination& found) {
  if (found.shares.empty() || found.shares.front().blame.cause == Cause::kUnknown)
    return std::nullopt;
  return follow(process, found, found.shares.front());
}

bool Inquest::into_thread(Process& process, const Examination& found, const Share& share,
                          Finding& wait) {
  const Blame& blame = share.blame;
  const Awaits awaits = blame.at != nullptr ? blame.at->awaits : Awaits::kUnknown;
  const bool is_futex = system_call_of(found, share) == "futex";
  const bool for_result = awaits == Awaits::kResult || awaits == Awaits::kEvents ||
                          (awaits == Awaits::kUnknown && blame.is_await) ||
                          (awaits == Awaits::kProcess && is_futex);
  if (!for_result && (blame.is_await || (awaits != Awaits::kLock && !is_futex))) return false;
  const Times waits = long_waits(share);
  const std::optional<Waker> waker = find_waker(*found.scene, waits, found.subject.slow.tid,
                                                for_result, blame.is_await ? blame.at : nullptr);
  if (!waker || (for_result && awaits != Awaits::kResult && !waker->takes_jobs)) return false;
  const std::optional<Finding> behind =
      top_finding(process, examine_thread(found.scene, waker->tid, waits));
  if (!behind) return false;

  const std::string thread = "thread " + found.scene->thread_name(waker->tid);
  point_at(*behind, thread, wait);
  if (!for_result) {
    wait.summary =
        fmt::format("waiting for a lock, probably held by {}: {}", thread, behind->summary);
    wait.evidence.emplace_back("the holder is inferred: it moved on just as the wait ended");
    return true;
  }
  const Served served = waker->takes_jobs ? served_by(found, waker->tid, waits) : Served::kOwnJob;
  if (served == Served::kProbablyOwnJob || served == Served::kProbablyOthers) {
    wait.evidence.emplace_back(
        "it may have run one long job or many; a span around each would tell");
  }
  if (served <= Served::kProbablyOwnJob) {
    adopt(*behind, wait);
    return true;
  }
  wait.cause = kCauseNames[index_of(Cause::kQueue)];
  wait.summary = fmt::format("{}queued behind other jobs on {}: {}",
                             served == Served::kOthers ? "" : "probably ", thread, behind->summary);
  return true;
}

// A process that serves this one has a slow span of its own within the wait.
bool Inquest::into_server(Process& process, const Examination& found, const Share& share,
                          Finding& wait) {
  Process* server = nullptr;
  Case slowest;
  std::size_t searched = 0;
  for (Process& other : processes_) {
    if (!is_new(other) || ++searched > kMostSearched) continue;
    const std::int64_t shift_ns = shift_between(process, other);
    const Survey survey = survey_of(other, "");
    const Slowest its =
        find_slowest(survey, other.info(), shifted(long_waits(share), shift_ns).whole());
    if (!its.worst || !its.is_slow || its.worst->name == found.subject.name ||
        its.worst->slow.time.end_ns > found.subject.slow.time.end_ns + shift_ns + 2 * kMsNs ||
        its.worst->extra_ms() < share.ms / 2) {
      continue;
    }
    // Of a chain of processes that all wait, the last has the shortest span.
    if (server == nullptr || its.worst->slow.ms() < slowest.slow.ms()) {
      server = &other;
      slowest = *its.worst;
    }
  }
  if (server == nullptr) return false;
  const std::optional<Finding> behind = top_finding(*server, examine(*server, slowest));
  if (!behind) return false;
  point_at(*behind, name_of(*server), wait);
  adopt(*behind, wait);
  wait.evidence.insert(
      wait.evidence.begin(),
      fmt::format(
          "there, \"{}\" took {}{}", short_text(slowest.name), format_ms(slowest.slow.ms()),
          slowest.peer_count != 0 ? ", against a usual " + format_ms(slowest.usual_ms) : ""));
  return true;
}

void Inquest::into_workers(Process& process, const Share& share, Finding& wait) {
  const bool loads = share.blame.cause == Cause::kDataLoader;
  Process* busiest = nullptr;
  Examination of_busiest;
  double best = 0;
  std::size_t searched = 0;
  for (Process& other : processes_) {
    if (!is_new(other) || other.info().host != process.info().host ||
        ++searched > 4 * kMostSearched)
      continue;
    const Times waits = long_waits(share);
    const std::shared_ptr<const Scene> scene =
        read_scene(other, waits, has_detail_for(other, waits.whole()));
    for (const auto& [tid, thread] : scene->threads) {
      const auto works = [loads](const Sample& one) {
        return one.stack != nullptr && (loads ? one.stack->is_loader_worker : one.stack->in_pool);
      };
      if (std::ranges::none_of(thread.samples.items, works)) continue;
      Examination its = examine_thread(scene, tid, waits);
      if (its.shares.empty() || its.shares.front().ms <= std::max(best, share.ms / 4)) continue;
      if (!loads && !find_waker(*scene, waits, 0, true)) continue;
      best = its.shares.front().ms;
      busiest = &other;
      of_busiest = std::move(its);
    }
  }
  const std::optional<Finding> behind =
      busiest != nullptr ? top_finding(*busiest, of_busiest) : std::nullopt;
  if (behind) {
    point_at(*behind,
             (loads ? "the DataLoader's worker, " : "the pool's worker, ") + name_of(*busiest),
             wait);
    if (loads) wait.cause = kCauseNames[index_of(Cause::kDataLoader)];
    if (!loads) adopt(*behind, wait);
  } else if (loads && processes_.size() == 1) {
    wait.evidence.emplace_back("give the whole dump folder to see what its workers did");
  }
}

bool Inquest::is_new(const Process& process) const {
  return std::ranges::none_of(trail_, [&process](const Process* seen) {
    return seen == &process || (seen->info().pid == process.info().pid &&
                                seen->info().host == process.info().host && !process.info().rank);
  });
}

std::int64_t Inquest::shift_between(const Process& from, const Process& to) {
  constexpr std::int64_t kMostNs = INT64_MAX / 8;
  const auto& own = from.info().rank;
  const auto& its = to.info().rank;
  return own && its ? std::clamp(own->clock_offset_ns, -kMostNs, kMostNs) -
                          std::clamp(its->clock_offset_ns, -kMostNs, kMostNs)
                    : 0;
}

Times Inquest::shifted(Times times, std::int64_t ns) {
  for (Stretch& one : times.items) one.time = {one.time.begin_ns + ns, one.time.end_ns + ns};
  return times;
}

std::string Inquest::name_of(const Process& process) {
  const RecordingInfo& info = process.info();
  return is_distributed(info) ? fmt::format("rank {}", info.rank->rank)
                              : fmt::format("pid {}", info.pid);
}

void Inquest::point_at(const Finding& behind, const std::string& who, Finding& wait) {
  wait.summary = fmt::format("waiting for {}: {}", who, behind.summary);
  wait.evidence = behind.evidence;
  if (wait.where) wait.evidence.push_back("it waited for that in " + place_text(*wait.where));
  wait.via = std::exchange(wait.where, behind.where);
  wait.callers = behind.callers;
  wait.op = behind.op;
  wait.behind = behind.behind.empty() ? behind.cause : behind.behind;
  if (behind.rank) {
    wait.rank = behind.rank;
    wait.ranks = behind.ranks;
  }
}

}  // namespace contprof::causes
