#include <algorithm>

#include "fr_dump/analysis/explain/slow_span/phrases.h"
#include "fr_dump/analysis/explain/slow_span/time_breakdown.h"

namespace contprof::explain {
namespace {

// A function that has this much of its caller's excess is the one at fault.
constexpr double kMostOfIt = 0.6;
// Two that each have this much, at different times, are two faults.
constexpr double kOwnFault = 0.15;
constexpr double kOwnFaultMs = 40;

struct Entry {
  Blame blame;
  double ms = 0;  // negative for a healthy range's
  const IntervalSet* times = nullptr;
  double contended_ms = 0;
};
using Entries = std::vector<Entry>;

bool is_work(Cause cause) {
  return cause == Cause::kPython || cause == Cause::kOp || cause == Cause::kDataLoader;
}
bool is_contention(const Blame& blame) {
  return (blame.cause == Cause::kGil || blame.cause == Cause::kCpuStarved) && !blame.is_stop;
}

double total_ms(const Entries& entries) {
  double ms = 0;
  for (const Entry& entry : entries) ms += entry.ms;
  return ms;
}

void append(const TimeBreakdown& breakdown, double sign, Entries& entries) {
  const std::size_t begin = entries.size();
  entries.resize(begin + breakdown.size());
  for (const auto& [blame, bucket] : breakdown) {
    entries[begin + bucket.order] = {blame, sign * bucket.ms, sign > 0 ? &bucket.times : nullptr};
  }
}

// Across a gap, the same work can be taken for ops on one side and for something else on the other.
// So what the range lacks of the healthy ranges' `lacking` is set against what it has too much of.
void offset_guess(Entries& entries, Cause lacking, Cause surplus) {
  double lack_ms = 0;
  double usual_ms = 0;
  double surplus_ms = 0;
  for (const Entry& entry : entries) {
    if (entry.blame.cause == surplus) surplus_ms += entry.ms;
    if (entry.blame.cause != lacking) continue;
    lack_ms -= entry.ms;
    usual_ms -= std::min(entry.ms, 0.0);
  }
  if (lack_ms <= 0 || surplus_ms <= 0) return;
  const double part = std::min(lack_ms, surplus_ms) / usual_ms;
  Entries moved;
  for (Entry& entry : entries) {
    if (entry.blame.cause != lacking || entry.ms >= 0) continue;
    moved.push_back({{.cause = surplus, .at = entry.blame.at}, part * entry.ms});
    entry.ms -= moved.back().ms;
  }
  entries.insert(entries.end(), moved.begin(), moved.end());
}

// On a shared machine all work is slowed a little. Where there is more work than usual, that
// waiting is part of what the work cost, and no fault of its own.
void charge_contention_to_work(Entries& entries, double contention) {
  constexpr double kOrdinaryRatio = 0.7;
  // Work of this length is a fault even if it had to share its CPU with another.
  constexpr double kPlainWorkMs = 100;
  struct Site {
    double work_ms = 0;  // all three beyond the usual
    double waits_ms = 0;
    double charged_ms = 0;
    double slow_work_ms = 0;
    double slow_waits_ms = 0;
    double cpu_waits_ms = 0;
  };
  std::map<std::pair<std::string_view, std::string_view>, Site> sites;
  const auto site_of = [&sites](const Blame& blame) -> Site& {
    const Stack* stack = blame.cause == Cause::kGil ? blame.via : blame.at;
    const Frame at = stack != nullptr ? stack->line() : Frame{};
    return sites[{at.function, at.file}];
  };
  double usual_work_ms = 0;
  double usual_waits_ms = 0;
  for (const Entry& entry : entries) {
    if (!is_work(entry.blame.cause) && !is_contention(entry.blame)) continue;
    Site& site = site_of(entry.blame);
    const bool works = is_work(entry.blame.cause);
    (works ? site.work_ms : site.waits_ms) += entry.ms;
    (works ? site.slow_work_ms : site.slow_waits_ms) += std::max(entry.ms, 0.0);
    if (entry.blame.cause == Cause::kCpuStarved) site.cpu_waits_ms += entry.ms;
    (works ? usual_work_ms : usual_waits_ms) -= std::min(entry.ms, 0.0);
  }
  const double usual_ratio = usual_work_ms > 1 ? usual_waits_ms / usual_work_ms : contention;
  for (auto& [at, site] : sites) {
    if (site.work_ms <= 0 || site.waits_ms <= 0) continue;
    const double excused_ms =
        site.work_ms >= kPlainWorkMs ? std::clamp(site.cpu_waits_ms, 0.0, site.work_ms) : 0;
    const bool is_ordinary =
        site.waits_ms - excused_ms <= site.work_ms * (kOrdinaryRatio + 1.5 * usual_ratio);
    site.charged_ms = is_ordinary ? site.waits_ms : site.work_ms * usual_ratio;
  }
  for (Entry& entry : entries) {
    if (entry.ms <= 0) continue;
    if (is_work(entry.blame.cause)) {
      const Site& site = site_of(entry.blame);
      entry.contended_ms = site.charged_ms * entry.ms / site.slow_work_ms;
      entry.ms += entry.contended_ms;
    } else if (is_contention(entry.blame)) {
      const Site& site = site_of(entry.blame);
      entry.ms -= site.charged_ms * entry.ms / site.slow_waits_ms;
    }
  }
}

// The groups with equal keys, the one with most excess first.
template <typename Key>
std::vector<Entries> grouped(const Entries& entries, Key key) {
  std::map<decltype(key(entries.front())), std::size_t> places;
  std::vector<std::pair<double, Entries>> groups;
  for (const Entry& entry : entries) {
    const std::size_t place = places.try_emplace(key(entry), groups.size()).first->second;
    if (place == groups.size()) groups.emplace_back();
    groups[place].first += entry.ms;
    groups[place].second.push_back(entry);
  }
  std::ranges::stable_sort(groups, std::greater(), [](const auto& group) { return group.first; });
  std::vector<Entries> result;
  for (auto& [ms, group] : groups) {
    if (ms > 0) result.push_back(std::move(group));
  }
  return result;
}

IntervalSet times_of(const Entries& entries) {
  IntervalSet times;
  for (const Entry& entry : entries) {
    if (entry.times == nullptr) continue;
    times.items.insert(times.items.end(), entry.times->items.begin(), entry.times->items.end());
  }
  times.normalize(kMsNs);
  return times;
}

// The middle of its time, which stray samples and the usual calls do not move.
Period core_of(const Entries& entries) {
  const IntervalSet times = times_of(entries);
  const double all_ms = times.ms();
  Period core = times.hull();
  double done_ms = 0;
  for (const Period stretch : times.items) {
    if (done_ms <= 0.15 * all_ms) core.begin_ns = stretch.begin_ns;
    if (done_ms <= 0.85 * all_ms) core.end_ns = stretch.end_ns;
    done_ms += stretch.ms();
  }
  return core;
}

Contribution contribution_of(const Entries& entries, std::size_t depth, double ms) {
  const auto line_of = [depth](const Entry& entry) {
    const Stack* at = entry.blame.at;
    return at != nullptr && depth != 0 ? at->own[depth - 1].line : 0;
  };
  const auto heaviest = [](const Entries& among, auto key) {
    std::vector<Entries> groups = grouped(among, key);
    if (groups.empty()) return among;
    return Entries(std::move(groups.front()));
  };
  Entries main = heaviest(entries, [](const Entry& entry) {
    return entry.blame.label != nullptr ? entry.blame.label->name : "";
  });
  main = heaviest(heaviest(main, line_of), [](const Entry& entry) { return entry.blame; });

  Contribution contribution{main.front().blame, ms, {}, times_of(entries)};
  if (const Stack* at = contribution.blame.at) {
    contribution.path.assign(
        at->own.begin(),
        depth != 0 ? at->own.begin() + static_cast<std::ptrdiff_t>(depth) : at->own.end());
  }
  for (const Entry& entry : entries) contribution.contended_ms += entry.contended_ms;
  return contribution;
}

// Goes down the call tree for as long as one callee has most of the excess. `entries` agree in
// their first `depth` frames.
void find_sites(const Entries& entries, std::size_t depth, double ms,
                std::vector<Contribution>& contributions) {
  const std::vector<Entries> callees = grouped(entries, [depth](const Entry& entry) {
    const auto& own = entry.blame.at->own;
    const Frame callee = depth < own.size() ? own[depth] : Frame{};
    return std::tuple(depth < own.size(), callee.function, callee.file);
  });
  const auto descend = [&](const Entries& callee, double its_ms) {
    const bool is_self = callee.front().blame.at->own.size() <= depth;
    is_self ? contributions.push_back(contribution_of(callee, depth, its_ms))
            : find_sites(callee, depth + 1, its_ms, contributions);
  };
  double all_ms = 0;
  for (const Entries& callee : callees) all_ms += total_ms(callee);

  std::vector<const Entries*> faults;
  std::vector<Period> cores;
  double faults_ms = 0;
  for (const Entries& callee : callees) {
    if (total_ms(callee) < std::max(kOwnFault * all_ms, kOwnFaultMs)) break;
    const Period core = core_of(callee);
    if (std::ranges::any_of(cores, [core](Period other) { return core.within(other).ms() > 20; }))
      continue;
    faults.push_back(&callee);
    cores.push_back(core);
    faults_ms += total_ms(callee);
  }
  if (faults.size() > 1 && faults_ms >= 0.75 * all_ms) {
    for (const Entries* fault : faults) descend(*fault, ms * total_ms(*fault) / faults_ms);
  } else if (!callees.empty() && (depth == 0 || total_ms(callees.front()) >= kMostOfIt * all_ms)) {
    descend(callees.front(), ms);
  } else {
    contributions.push_back(contribution_of(entries, depth, ms));
  }
}

void add_contributions(const Entries& of_cause, std::vector<Contribution>& contributions) {
  const double ms = total_ms(of_cause);
  Entries placed = of_cause;
  std::erase_if(placed, [](const Entry& entry) { return entry.blame.at == nullptr; });
  const Cause cause = of_cause.front().blame.cause;
  if (total_ms(placed) < ms / 4) return contributions.push_back(contribution_of(of_cause, 0, ms));
  const bool is_one_fault = cause == Cause::kGc || cause == Cause::kCpuStarved ||
                            cause == Cause::kCompile || cause == Cause::kCollective ||
                            cause == Cause::kDataLoader || cause == Cause::kGpuSync;
  if (!is_one_fault) return find_sites(placed, 0, ms, contributions);
  std::vector<Contribution> places;
  find_sites(placed, 0, ms, places);
  Contribution contribution = std::ranges::max(places, {}, &Contribution::ms);
  contribution.ms = ms;
  contribution.times = times_of(of_cause);
  contributions.push_back(std::move(contribution));
}

// `entries` are of one cause, and agree in their first `depth` lines. Those of a line that has less
// than `least_ms` stay with its caller.
void divide_by_line(const Entries& entries, std::size_t depth, double least_ms,
                    std::vector<Contribution>& contributions) {
  const auto line_of = [depth](const Entry& entry) {
    const Stack* at = entry.blame.at;
    const Frame line = at != nullptr && depth < at->own.size() ? at->own[depth] : Frame{};
    return std::tuple(line.function, line.file, line.line);
  };
  Entries rest;
  for (const Entries& of_line : grouped(entries, line_of)) {
    if (total_ms(of_line) >= least_ms && !std::get<0>(line_of(of_line.front())).empty()) {
      divide_by_line(of_line, depth + 1, least_ms, contributions);
    } else {
      rest.insert(rest.end(), of_line.begin(), of_line.end());
    }
  }
  const auto add = [&](const Entries& part) {
    if (part.empty()) return;
    contributions.push_back(contribution_of(part, depth, total_ms(part)));
    if (depth == 0) contributions.back().path.clear();
  };
  if (depth != 0 || rest.empty()) return add(rest);
  // What has no line is told apart by its op or kernel.
  Entries small;
  for (const Entries& named : grouped(rest, [](const Entry& entry) {
         return entry.blame.label != nullptr ? entry.blame.label->name : "";
       })) {
    total_ms(named) >= least_ms
        ? add(named)
        : static_cast<void>(small.insert(small.end(), named.begin(), named.end()));
  }
  add(small);
}

}  // namespace

std::vector<Contribution> shares_of(const TimeBreakdown& breakdown) {
  constexpr double kLeastOfALine = 0.08;
  Entries entries;
  append(breakdown, 1, entries);
  std::vector<Contribution> contributions;
  if (entries.empty()) return contributions;
  for (const Entries& of_cause :
       grouped(entries, [](const Entry& entry) { return entry.blame.cause; })) {
    divide_by_line(of_cause, 0, std::min(kLeastOfALine * total_ms(entries), total_ms(of_cause) / 2),
                   contributions);
  }
  std::ranges::stable_sort(contributions, std::greater(), &Contribution::ms);
  return contributions;
}

double contention_in(const TimeBreakdown& breakdown) {
  double work_ms = 0;
  double waits_ms = 0;
  for (const auto& [blame, bucket] : breakdown) {
    work_ms += is_work(blame.cause) ? bucket.ms : 0;
    waits_ms += is_contention(blame) ? bucket.ms : 0;
  }
  return work_ms > 1 ? waits_ms / work_ms : 0;
}

std::vector<Contribution> excess_of(const TimeBreakdown& slow, const TimeBreakdown& usual,
                                    bool has_guesses, double contention) {
  Entries entries;
  append(slow, 1, entries);
  append(usual, -1, entries);
  if (entries.empty()) return {};
  for (const Cause other : {Cause::kGpuSync, Cause::kPython}) {
    if (!has_guesses) break;
    offset_guess(entries, Cause::kOp, other);
    offset_guess(entries, other, Cause::kOp);
  }
  charge_contention_to_work(entries, contention);
  std::vector<Contribution> contributions;
  double found_ms = 0;
  for (const Entries& of_cause :
       grouped(entries, [](const Entry& entry) { return entry.blame.cause; })) {
    add_contributions(of_cause, contributions);
    found_ms += total_ms(of_cause);
  }
  // Some causes may have taken less time than usual.
  const double scale = std::clamp(total_ms(entries) / found_ms, 0.0, 1.0);
  for (Contribution& contribution : contributions) contribution.ms *= scale;
  std::ranges::stable_sort(contributions, std::greater(), &Contribution::ms);
  return contributions;
}

}  // namespace contprof::explain
