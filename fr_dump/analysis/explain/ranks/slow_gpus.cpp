// Where the hosts run ahead, a call lasts from its enqueueing to its end on every rank, whichever
// is slow. The wait shows on the GPUs: the others' NCCL kernels spin while the slow one computes.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/text.h"
#include "fr_dump/analysis/explain/ranks/hang_findings.h"
#include "fr_dump/analysis/explain/ranks/stragglers.h"
#include "fr_dump/model/conventions.h"
#include "fr_dump/model/wording.h"

namespace contprof::explain {
namespace {

constexpr std::size_t kMostKernelNames = 4096;
// Reading the detail takes long, so a suspect's kernels are compared with those of a few others.
constexpr std::size_t kMostPeersRead = 4;

// A GpuShares says for which share of each stretch of a rank's time its kernels ran.
struct GpuShares {
  std::vector<double> nccl;
  std::vector<double> compute;
  std::map<std::string, double, std::less<>> compute_by_name;  // of the whole time
  std::size_t compute_kernels = 0;
};

// A GpuSeat is a rank whose kernels can be compared with those of the rest of its group.
struct GpuSeat {
  const Member* member;
  Recording* recording;
  Period time;
  GpuShares shares;
};

GpuShares read_shares(const GpuSeat& seat, std::size_t stretches, bool with_detail) {
  GpuShares shares;
  shares.nccl.resize(stretches);
  shares.compute.resize(stretches);
  std::vector<double> unrecorded(stretches);
  const std::int64_t stretch_ns = seat.time.ns() / static_cast<std::int64_t>(stretches);
  const auto spread = [&](const Event& event, std::vector<double>& over) {
    Period stretch{seat.time.begin_ns, seat.time.begin_ns + stretch_ns};
    for (double& share : over) {
      share += time_of(event).within(stretch).ms() / stretch.ms();
      stretch = stretch.shifted(stretch_ns);
    }
  };
  scan(*seat.recording, with_detail ? seat.time : kNoTime, [&](const Event& event) {
    if (!seat.time.meets(time_of(event))) return;
    if (event.category == Category::kGap && event.name == kGpuGapName) spread(event, unrecorded);
    if (event.category != Category::kKernel) return;
    // The name may be mangled.
    if (event.name.find("nccl") != std::string_view::npos) return spread(event, shares.nccl);
    spread(event, shares.compute);
    ++shares.compute_kernels;
    auto named = shares.compute_by_name.find(event.name);
    if (named == shares.compute_by_name.end()) {
      if (shares.compute_by_name.size() == kMostKernelNames) return;
      named = shares.compute_by_name.emplace(event.name, 0).first;
    }
    named->second += time_of(event).within(seat.time).ms() / seat.time.ms();
  });
  for (std::size_t i = 0; i < stretches; ++i) {
    const double recorded = std::max(1 - unrecorded[i], 0.01);
    shares.nccl[i] /= recorded;
    shares.compute[i] /= recorded;
  }
  return shares;
}

// Ranks end a call together, so equal times that reach back from one need no common clock.
std::vector<GpuSeat> seats_of(const WaitTable& table, std::span<Recording> recordings) {
  constexpr double kLongestMs = 3600e3;
  std::multimap<std::uint32_t, Recording*> by_rank;
  for (Recording& one : recordings) {
    const auto source = one.info().sources.find("gpu");
    const bool lacks_kernels = source != one.info().sources.end() && !is_on(source->second);
    if (one.info().rank && !lacks_kernels) by_rank.emplace(one.info().rank->rank, &one);
  }
  auto length_ns = static_cast<std::int64_t>(std::min(table.ms_covered(), kLongestMs) * 1e6);
  std::vector<GpuSeat> seats;
  for (const Member* member : table.members) {
    const CollectiveRecord* last = member->call(table.last);
    const auto [begin, end] = by_rank.equal_range(member->rank);
    const auto own = std::find_if(begin, end, [member](const auto& one) {
      const RecordingInfo& info = one.second->info();
      return info.pid == member->digest->pid && info.end_ns == member->digest->end_ns;
    });
    if (last == nullptr || own == end) continue;
    seats.push_back({member, own->second, {0, last->end_ns}, {}});
    const Period held = own->second->coverage().lane(Lane::kOverview).hull();
    length_ns = std::min(length_ns, Period{0, last->end_ns}.within(held).ns());
  }
  if (to_ms(length_ns) < kFewestLateCalls * std::max(table.pace_ms, kLeastLatenessMs)) return {};
  for (GpuSeat& seat : seats) seat.time.begin_ns = seat.time.end_ns - length_ns;
  return seats;
}

double mean_of(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

// The kernel that takes most time beyond what it takes on the peer.
std::string slowest_kernel(const GpuShares& own, const GpuShares& peer) {
  const auto excess = [&peer](const auto& kernel) {
    const auto same = peer.compute_by_name.find(kernel.first);
    return kernel.second - (same != peer.compute_by_name.end() ? same->second : 0);
  };
  const auto slowest = std::ranges::max_element(own.compute_by_name, {}, excess);
  if (slowest == own.compute_by_name.end()) return {};
  return std::string(KernelNames().readable(slowest->first));
}

// A rank whose GPU is idle while the others wait is late for another reason.
std::optional<SlowRank> judge_gpu(const Communicator& comm, const WaitTable& table,
                                  const GpuSeat& seat, std::span<const GpuSeat* const> peers) {
  const std::size_t stretches = seat.shares.nccl.size();
  const auto has_detail = [](const GpuSeat* one) {
    return one->recording->coverage().has_detail_for(one->time);
  };
  const bool with_detail = has_detail(&seat) && std::ranges::all_of(peers, has_detail);
  const GpuShares own = read_shares(seat, stretches, with_detail);
  std::vector<GpuShares> others;
  for (const GpuSeat* peer : peers) others.push_back(read_shares(*peer, stretches, with_detail));
  std::ranges::sort(others, {}, [](const GpuShares& one) { return mean_of(one.compute); });
  const GpuShares& usual = others[(others.size() - 1) / 2];
  std::vector<double> leads;
  for (std::size_t i = 0; i < stretches; ++i) {
    leads.push_back(std::min(usual.nccl[i] - own.nccl[i], own.compute[i] - usual.compute[i]));
  }
  const std::optional<double> share = steady_share(leads);
  if (!share) return std::nullopt;

  const std::uint32_t rank = seat.member->rank;
  Finding finding;
  finding.verdict = Verdict::kStraggler;
  finding.ranks = {finding.rank.emplace(rank)};
  finding.ms = *share * table.pace_ms;
  finding.op = slowest_kernel(own, usual);
  finding.summary = fmt::format(
      "rank {} is slow on every step: its GPU is about {} late in group {}, most of all from {}",
      rank, format_ms(finding.ms), comm.group, short_text(finding.op));
  const auto ms = [&seat](const std::vector<double>& shares) {
    return format_ms(mean_of(shares) * seat.time.ms());
  };
  finding.evidence = {
      fmt::format("in the last {}, it computed for {} in {}, and a typical other rank for {} in {}",
                  format_ms(seat.time.ms()), ms(own.compute),
                  counted(own.compute_kernels, "kernel"), ms(usual.compute), usual.compute_kernels),
      fmt::format("its NCCL kernels took {}, and that rank's {}, since they wait for it",
                  ms(own.nccl), ms(usual.nccl)),
      process_text(*seat.member->digest)};
  finding.advice = fmt::format(
      "if rank {} has no more work than the others, check its GPU's clocks, temperature and other "
      "users with nvidia-smi",
      rank);
  return SlowRank{std::move(finding), *share * seat.time.ms()};
}

void find_slow_gpus_in(const Communicator& comm, const WaitTable& table, std::vector<GpuSeat> seats,
                       std::vector<SlowRank>& slow) {
  if (seats.size() < 2) return;
  const auto calls = static_cast<std::size_t>(seats.front().time.ms() / table.pace_ms);
  const std::size_t stretches = stretches_for(calls);
  // A wait that matters is long, so the overview has it.
  for (GpuSeat& seat : seats) seat.shares = read_shares(seat, stretches, /*with_detail=*/false);
  const auto waiting = [](const GpuSeat& seat) { return mean_of(seat.shares.nccl); };
  std::ranges::stable_sort(seats, {}, waiting);
  std::vector<const GpuSeat*> peers;
  for (std::size_t i = seats.size() / 2; i < seats.size() && peers.size() < kMostPeersRead; ++i)
    peers.push_back(&seats[i]);
  for (const GpuSeat& seat : std::span(seats).first(seats.size() / 2)) {
    if (waiting(*peers.front()) - waiting(seat) < kLeastShare / 2) break;
    if (std::optional<SlowRank> one = judge_gpu(comm, table, seat, peers))
      slow.push_back(std::move(*one));
    if (slow.size() >= kMostStragglers) break;
  }
}

}  // namespace

std::vector<SlowRank> find_slow_gpus(const std::vector<Communicator>& comms,
                                     std::span<Recording> recordings) {
  if (recordings.size() < 2) return {};
  std::vector<std::pair<const Communicator*, WaitTable>> groups;
  for (const Communicator& comm : comms) {
    if (comm.kind != Communicator::Kind::kGroup || !comm.is_numbered_alike) continue;
    if (WaitTable table(comm); table.calls >= kFewestLateCalls)
      groups.emplace_back(&comm, std::move(table));
  }
  // A rank's kernels are the same in each of its groups, so the one with most history is enough.
  std::ranges::stable_sort(groups, std::greater(), [](const auto& group) {
    return group.second.ms_covered() * static_cast<double>(group.second.members.size());
  });
  std::set<std::uint32_t> compared;
  std::vector<SlowRank> slow;
  for (const auto& [comm, table] : groups) {
    const auto is_compared = [&compared](const Member* one) {
      return compared.contains(one->rank);
    };
    if (std::ranges::all_of(table.members, is_compared)) continue;
    std::vector<GpuSeat> seats = seats_of(table, recordings);
    for (const GpuSeat& seat : seats) compared.insert(seat.member->rank);
    find_slow_gpus_in(*comm, table, std::move(seats), slow);
  }
  std::set<std::optional<std::uint32_t>> named;
  std::erase_if(slow,
                [&named](const SlowRank& one) { return !named.insert(one.finding.rank).second; });
  return slow;
}

}  // namespace contprof::explain
