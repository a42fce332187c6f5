// All ranks leave a collective together, so the one that spent least time in it came last, and by
// the difference. Each duration is on its rank's own clock.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "fr_dump/analysis/explain/common/routine.h"
#include "fr_dump/analysis/explain/slow_span/measures.h"
#include "fr_dump/analysis/explain/slow_span/phrases.h"
#include "fr_dump/analysis/explain/slow_span/waits.h"
#include "fr_dump/model/wording.h"

namespace contprof::explain {
namespace {

// How far apart two hosts' clocks may be, after their measured offset.
constexpr std::int64_t kClockDoubtNs = 2000 * kMsNs;

bool is_other_end(const Call& own, const Call& its, std::uint32_t own_rank,
                  std::uint32_t its_rank) {
  if (own.group != its.group || own.sequence != its.sequence) return false;
  if (own.peer < 0) return its.peer < 0 && own.kind == its.kind;
  return own.peer == its_rank && its.peer == own_rank && own.kind != its.kind;
}

double usual_bytes(const SpanAnalysis& analysis, const Call& call) {
  double most = 0;
  for (const Call& other : analysis.window->calls) {
    const auto holds = [&other](const Range& healthy) { return healthy.time.meets(other.time); };
    if (other.kind == call.kind && !analysis.subject.slow.time.meets(other.time) &&
        std::ranges::any_of(analysis.subject.baseline, holds))
      most = std::max(most, other.bytes);
  }
  return most;
}

}  // namespace

std::optional<Link> link_to_late_rank(const Wait& wait) {
  const SpanAnalysis& analysis = wait.analysis;
  const Contribution& contribution = wait.contribution;
  const Recording& process = wait.process;
  Finding& finding = wait.finding;
  if (const std::optional<ManyCalls> calls = many_calls_of(analysis, contribution)) {
    finding.summary =
        "more collectives" + (finding.where ? ", in " + place_text(*finding.where) : "");
    finding.evidence.insert(
        finding.evidence.begin(),
        fmt::format("it made {:.0f}, of at most {} each; its peers average {}", calls->count,
                    format_ms(calls->longest_ms), average_text(calls->usual)));
    return std::nullopt;
  }
  const auto waited_ms = [&contribution](const Call& call) {
    return contribution.times.ms_within(call.time);
  };
  const auto longest = std::ranges::max_element(analysis.window->calls, {}, waited_ms);
  if (longest == analysis.window->calls.end() || waited_ms(*longest) == 0) return std::nullopt;
  const Call& call = *longest;
  const std::string called = fmt::format("{} #{} of group {}", short_text(call.kind), call.sequence,
                                         short_text(call.group));
  finding.collective =
      CollectiveName{std::string(call.group), call.sequence, std::string(call.kind)};
  finding.summary =
      "waiting in " + called + (finding.where ? ", in " + place_text(*finding.where) : "");
  finding.evidence = {fmt::format("the call took {}, for {}", format_ms(call.time.ms()),
                                  format_bytes(std::llround(call.bytes)))};
  if (const double usual = usual_bytes(analysis, call); usual > 0 && call.bytes > 2 * usual) {
    finding.evidence.back() += "; its peers' have at most " + format_bytes(std::llround(usual));
  }
  if (!process.info().rank) return std::nullopt;

  Recording* late = nullptr;
  Period before{};  // the time by which it was late
  std::uint32_t caller = 0;
  std::size_t given = 0;
  std::size_t compared = 0;
  for (Recording& other : wait.inputs.processes) {
    if (!other.info().rank || other.info().rank->rank == process.info().rank->rank) continue;
    ++given;
    const IntervalSet around(call.time.widened(kClockDoubtNs).shifted(wait.shift_to(other)));
    const auto window = read_window(other, around, false);
    for (const Call& its : window->calls) {
      if (!is_other_end(call, its, process.info().rank->rank, other.info().rank->rank)) continue;
      ++compared;
      const std::int64_t late_ns =
          (call.time.end_ns - call.time.begin_ns) - (its.time.end_ns - its.time.begin_ns);
      if (late_ns <= before.end_ns - before.begin_ns) continue;
      late = &other;
      before = {its.time.begin_ns - late_ns, its.time.begin_ns};
      caller = window->thread(its.tid).samples.empty() && window->has_samples ? other.info().pid
                                                                              : its.tid;
    }
  }
  if (late == nullptr || before.ms() < 0.4 * std::min(contribution.ms, waited_ms(call))) {
    if (compared > 0) {
      finding.evidence.push_back("it took as long on the " + counted(compared, "other rank") +
                                 " here, so none of them was late");
    } else if (given > 0) {
      finding.evidence.push_back("the call is not in what the " + counted(given, "other rank") +
                                 " here recorded");
    } else {
      finding.evidence.emplace_back(
          "give the dumps of all ranks to see which one was late; all_ranks=True has them all "
          "dump");
    }
    return std::nullopt;
  }

  finding.rank = late->info().rank->rank;
  finding.ranks = {*finding.rank};
  const std::string who = process_name(*late);
  const std::string_view work = routine_work_during(*late, before);
  const std::string summary =
      work.empty() ? "waiting for " + who : fmt::format("waiting while {} was {}", who, work);
  const std::string lateness =
      fmt::format("{} entered {} late by {}", who, called, format_ms(before.ms()));
  if (wait.can_lead_to(*late)) {
    const IntervalSet times(before);
    Link link{late,
              analyse_thread(read_window(*late, times, late->coverage().has_detail_for(before)),
                             caller, times),
              who, [summary, lateness, work](const Finding& behind, Finding& its) {
                its.summary = summary + ": " + behind.summary;
                its.evidence.insert(its.evidence.begin(), lateness);
                if (!work.empty()) its.advice = kRoutineAdvice;
              }};
    if (link.contribution() != nullptr) return link;
  }
  finding.summary = summary;
  finding.evidence = {lateness};
  if (!work.empty()) finding.advice = kRoutineAdvice;
  return std::nullopt;
}

}  // namespace contprof::explain
