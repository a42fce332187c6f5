// All ranks leave a collective at about the same time, so the last to arrive spends least time in
// it. Only durations are compared, each on its rank's own clock, so no clock offset has any part.
#include "fr_dump/analysis/explain/ranks/stragglers.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "fr_dump/analysis/explain/ranks/hang_findings.h"

namespace contprof::explain {
namespace {

template <typename T>
T upper_median(std::vector<T> values) {
  if (values.empty()) return {};
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

double sum_of(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

}  // namespace

WaitTable::WaitTable(const Communicator& comm) {
  std::uint64_t after = 0;
  std::vector<double> paces;
  for (const Member& member : comm.members) {
    const Channel* channel = member.channel;
    if (channel == nullptr || channel->waits.empty() || channel->last_wait < channel->waits.size())
      continue;
    after = std::max(after, channel->last_wait - channel->waits.size());
    last = std::min(last, channel->last_wait);
    paces.push_back(channel->pace_ms);
    members.push_back(&member);
  }
  pace_ms = upper_median(paces);
  if (members.size() < 2 || last <= after || !(pace_ms > 0)) return;
  calls = last - after;
  for (const Member* member : members) {
    const Channel& channel = *member->channel;
    std::vector<double>& row = ms.emplace_back();
    for (const std::uint32_t wait :
         std::span(channel.waits).last(channel.last_wait - after).first(calls)) {
      row.push_back(wait * Channel::kWaitUnitMs);
    }
  }
}

std::vector<double> WaitTable::shares(std::size_t begin, std::size_t end) const {
  std::vector<double> result;
  const std::size_t count = end - begin;
  for (const std::vector<double>& row : ms) {
    result.push_back(sum_of(std::span(row).subspan(begin, count)) / pace_ms /
                     static_cast<double>(count));
  }
  return result;
}

std::optional<double> steady_share(const std::vector<double>& by_stretch) {
  const auto lapses =
      std::ranges::count_if(by_stretch, [](double one) { return one < kLeastShare / 2; });
  const double share = upper_median(by_stretch);
  if (share < kLeastShare || lapses > std::ssize(by_stretch) / 6) return std::nullopt;
  return std::min(share, 1.0);
}

namespace {

struct Straggler {
  const Communicator* comm;
  const Member* member;
  double share;  // of the time, for which the others wait for it
  double ms;     // each time
  std::size_t late_calls;
  std::size_t calls;
};

// By rank and communicator: the share of its time that a rank waits beyond what the call itself
// takes.
using IdleShares = std::map<std::uint32_t, std::map<const Communicator*, double>>;

void find_late_ranks(const Communicator& comm, IdleShares& idle,
                     std::vector<Straggler>& stragglers) {
  const WaitTable table(comm);
  if (table.calls < kFewestLateCalls) return;
  std::vector<double> usual(table.calls);
  for (std::size_t call = 0; call < table.calls; ++call) {
    std::vector<double> column;
    for (const std::vector<double>& row : table.ms) column.push_back(row[call]);
    usual[call] = upper_median(std::move(column));
  }
  std::map<std::size_t, std::vector<std::vector<double>>> leads;  // by number of stretches
  const auto leads_in = [&](std::size_t stretches) -> const auto& {
    auto& by_member = leads[stretches];
    if (!by_member.empty()) return by_member;
    by_member.resize(table.members.size());
    for (std::size_t i = 0; i < stretches; ++i) {
      const auto shares =
          table.shares(i * table.calls / stretches, (i + 1) * table.calls / stretches);
      const double typical = upper_median(shares);
      for (std::size_t member = 0; member < shares.size(); ++member)
        by_member[member].push_back(typical - shares[member]);
    }
    return by_member;
  };
  std::vector<double> steady_leads;
  for (const std::vector<double>& lead : leads_in(3)) steady_leads.push_back(upper_median(lead));
  const double largest_lead = *std::ranges::max_element(steady_leads);
  for (std::size_t member = 0; member < table.members.size(); ++member) {
    idle[table.members[member]->rank][&comm] = largest_lead - steady_leads[member];
    const double enough_ms = std::max(kLeastLatenessMs, steady_leads[member] * table.pace_ms / 2);
    std::vector<double> late;
    for (std::size_t call = 0; call < table.calls; ++call) {
      const double ms = usual[call] - table.ms[member][call];
      if (ms >= enough_ms) late.push_back(ms);
    }
    if (late.size() < kFewestLateCalls) continue;
    if (const auto share = steady_share(leads_in(stretches_for(late.size()))[member])) {
      stragglers.push_back(
          {&comm, table.members[member], *share, upper_median(late), late.size(), table.calls});
    }
  }
}

// The line at which it spends most time that the others do not.
std::optional<LineShare> slow_line(const Straggler& straggler) {
  std::optional<LineShare> best;
  double best_excess = 0;
  for (const LineShare& line : straggler.member->digest->busiest) {
    std::vector<double> others;
    for (const Member& member : straggler.comm->members) {
      if (member.digest == nullptr || &member == straggler.member) continue;
      const auto same = std::ranges::find_if(member.digest->busiest, [&line](const LineShare& one) {
        return one.at.line == line.at.line && one.at.function == line.at.function;
      });
      others.push_back(same != member.digest->busiest.end() ? -same->share : 0);
    }
    const double excess = line.share + upper_median(others);
    if (excess > best_excess) {
      best_excess = excess;
      best = line;
    }
  }
  return best;
}

Finding straggler_finding(const Straggler& straggler) {
  const RankDigest& rank = *straggler.member->digest;
  Finding finding;
  finding.verdict = Verdict::kStraggler;
  finding.rank = straggler.member->rank;
  finding.ranks = {straggler.member->rank};
  finding.ms = straggler.ms;
  finding.summary =
      fmt::format("rank {} is slow on every step: it is about {} late in group {}",
                  straggler.member->rank, format_ms(straggler.ms), straggler.comm->group);
  finding.evidence.push_back(
      fmt::format("it was late for {} of the last {} calls, and the others spend {:.0f}% of their "
                  "time waiting for it",
                  straggler.late_calls, straggler.calls, 100 * straggler.share));
  if (const std::optional<LineShare> line = slow_line(straggler)) {
    finding.where = line->at;
    finding.summary += fmt::format(", and spends {:.0f}% of its time in {}", 100 * line->share,
                                   code_text(line->at));
  }
  if (!rank.is_from_torch) finding.evidence.push_back(process_text(rank));
  finding.advice = fmt::format(
      "find out why rank {} takes longer {}: it may have more data, or a slower host",
      straggler.member->rank,
      finding.where ? "in " + short_text(finding.where->function) : "between its calls");
  return finding;
}

}  // namespace

std::vector<SlowRank> find_stragglers(const std::vector<Communicator>& comms) {
  IdleShares idle;
  std::vector<Straggler> stragglers;
  for (const Communicator& comm : comms) {
    if (comm.is_numbered_alike) find_late_ranks(comm, idle, stragglers);
  }
  std::ranges::stable_sort(stragglers, std::greater(), [](const Straggler& straggler) {
    return std::pair(!straggler.comm->is_from_plugin, straggler.share);
  });
  std::vector<SlowRank> slow;
  for (const Straggler& straggler : stragglers) {
    // A send returns at once, so its sender would always seem late. Pairs only excuse.
    if (straggler.comm->kind != Communicator::Kind::kGroup) continue;
    // A rank that is late here because it waits elsewhere only passes the delay on.
    double elsewhere = 0;
    for (const auto& [comm, share] : idle[straggler.member->rank]) {
      if (comm != straggler.comm && comm->is_from_plugin == straggler.comm->is_from_plugin)
        elsewhere += share;
    }
    const bool is_known = std::ranges::any_of(
        slow, [&](const SlowRank& one) { return one.finding.rank == straggler.member->rank; });
    if (elsewhere >= straggler.share / 2 || is_known) continue;
    slow.push_back(
        {straggler_finding(straggler), straggler.ms * static_cast<double>(straggler.late_calls)});
    if (slow.size() == kMostStragglers) break;
  }
  return slow;
}

}  // namespace contprof::explain
