// All ranks leave a collective together, so the one that spent least time in it came last, and by
// the difference. Each duration is on its rank's own clock.
#include <algorithm>
#include <cmath>

#include "fr_dump/analysis/explain/slow_span/inquest.h"
#include "fr_dump/analysis/explain/slow_span/measures.h"
#include "fr_dump/analysis/explain/slow_span/phrases.h"
#include "fr_dump/model/wording.h"

namespace contprof::causes {
namespace {

// How far apart two hosts' clocks may be, after their measured offset.
constexpr std::int64_t kClockDoubtNs = 2000 * kMsNs;

bool is_other_end(const Call& own, const Call& its, std::uint32_t own_rank,
                  std::uint32_t its_rank) {
  if (own.group != its.group || own.sequence != its.sequence) return false;
  if (own.peer < 0) return its.peer < 0 && own.kind == its.kind;
  return own.peer == its_rank && its.peer == own_rank && own.kind != its.kind;
}

double usual_bytes(const Examination& found, const Call& call) {
  double most = 0;
  for (const Call& other : found.scene->calls) {
    const auto holds = [&other](const Range& peer) { return peer.time.meets(other.time); };
    if (other.kind == call.kind && !found.subject.slow.time.meets(other.time) &&
        std::ranges::any_of(found.subject.peers, holds))
      most = std::max(most, other.bytes);
  }
  return most;
}

}  // namespace

void Inquest::into_ranks(Process& process, const Examination& found, const Share& share,
                         Finding& wait) {
  if (const std::optional<ManyCalls> calls = many_calls_of(found, share)) {
    wait.summary = "more collectives" + (wait.where ? ", in " + place_text(*wait.where) : "");
    wait.evidence.insert(
        wait.evidence.begin(),
        fmt::format("it made {:.0f}, of at most {} each; its peers average {}", calls->count,
                    format_ms(calls->longest_ms), average_text(calls->usual)));
    return;
  }
  const auto waited_ms = [&share](const Call& call) { return share.times.ms_within(call.time); };
  const auto longest = std::ranges::max_element(found.scene->calls, {}, waited_ms);
  if (longest == found.scene->calls.end() || waited_ms(*longest) == 0) return;
  const Call& call = *longest;
  const std::string called = fmt::format("{} #{} of group {}", short_text(call.kind), call.sequence,
                                         short_text(call.group));
  wait.collective = CollectiveName{std::string(call.group), call.sequence, std::string(call.kind)};
  wait.summary = "waiting in " + called + (wait.where ? ", in " + place_text(*wait.where) : "");
  wait.evidence = {fmt::format("the call took {}, for {}", format_ms(ms_of(call.time)),
                               format_bytes(std::llround(call.bytes)))};
  if (const double usual = usual_bytes(found, call); usual > 0 && call.bytes > 2 * usual) {
    wait.evidence.back() += "; its peers' have at most " + format_bytes(std::llround(usual));
  }
  if (!process.info().rank) return;

  Process* late = nullptr;
  Period before{};  // the time by which it was late
  std::uint32_t caller = 0;
  std::size_t compared = 0;
  for (Process& other : processes_) {
    if (!other.info().rank || other.info().rank->rank == process.info().rank->rank) continue;
    const Times around =
        shifted({{{widened(call.time, kClockDoubtNs)}}}, shift_between(process, other));
    const auto scene = read_scene(other, around, false);
    for (const Call& its : scene->calls) {
      if (!is_other_end(call, its, process.info().rank->rank, other.info().rank->rank)) continue;
      ++compared;
      const std::int64_t late_ns =
          (call.time.end_ns - call.time.begin_ns) - (its.time.end_ns - its.time.begin_ns);
      if (late_ns <= before.end_ns - before.begin_ns) continue;
      late = &other;
      before = {its.time.begin_ns - late_ns, its.time.begin_ns};
      caller = scene->thread(its.tid).samples.items.empty() && scene->has_samples ? other.info().pid
                                                                                  : its.tid;
    }
  }
  if (late == nullptr || ms_of(before) < 0.4 * std::min(share.ms, waited_ms(call))) {
    wait.evidence.push_back(compared == 0
                                ? "give the dumps of all ranks to see which one was late; "
                                  "all_ranks=True has them all dump"
                                : "it took as long on the " + counted(compared, "other rank") +
                                      " here, so none of them was late");
    return;
  }

  const Times times{{{before}}};
  const std::optional<Finding> behind =
      is_new(*late)
          ? top_finding(*late,
                        examine_thread(read_scene(*late, times, has_detail_for(*late, before)),
                                       caller, times))
          : std::nullopt;
  wait.rank = late->info().rank->rank;
  wait.ranks = {*wait.rank};
  if (behind) {
    point_at(*behind, name_of(*late), wait);
  } else {
    wait.summary = "waiting for " + name_of(*late);
    wait.evidence.clear();
  }
  wait.evidence.insert(
      wait.evidence.begin(),
      fmt::format("{} entered {} late by {}", name_of(*late), called, format_ms(ms_of(before))));
}

}  // namespace contprof::causes
