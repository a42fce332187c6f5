#include "fr_dump/analysis/explain/slow_span/examination.h"

#include <algorithm>
#include <utility>

#include "fr_dump/analysis/explain/slow_span/measures.h"
#include "fr_dump/analysis/explain/slow_span/op_evidence.h"
#include "fr_dump/analysis/explain/slow_span/side_effects.h"
#include "fr_dump/analysis/stats/budget_gaps.h"

namespace contprof::causes {
namespace {

// Enough for a few hundred samples.
constexpr double kPeersMs = 3000;
constexpr std::size_t kFewestPeersRead = 5;
constexpr std::size_t kFewestWholePeers = 3;

// Short ops that were overwritten count on neither side. Returns whether they count.
bool keep_peers_with_detail(const Process& process, Case& subject) {
  std::vector<Range> held = subject.peers;
  std::erase_if(held, [&](const Range& peer) { return !has_detail_for(process, peer.time); });
  if (!has_detail_for(process, subject.slow.time) ||
      held.size() < std::min<std::size_t>(2, subject.peers.size())) {
    return false;
  }
  subject.peers = std::move(held);
  return true;
}

// The nearest, and beyond those some that a budget did not leave out.
void keep_peers_to_read(const views::Gaps& gaps, Case& subject) {
  std::vector<Range> whole = subject.peers;
  std::erase_if(whole,
                [&](const Range& one) { return gaps.recorded_share(one.time) < kAsGoodAsWhole; });
  // A budget gives way once the range is late, so its start may well be in a gap.
  if (whole.size() >= kFewestWholePeers && gaps.recorded_share(subject.slow.time) >= 0.5)
    subject.peers = std::move(whole);
  std::vector<Range> kept;
  double ms = 0;
  double recorded = 0;
  for (const Range& peer : subject.peers) {
    const double share = gaps.recorded_share(peer.time);
    const bool are_few = ms < kPeersMs || kept.size() < kFewestPeersRead;
    if (!are_few && (share == 0 || recorded >= kFewestWholePeers)) continue;
    kept.push_back(peer);
    ms += peer.ms();
    recorded += share;
  }
  subject.peers = std::move(kept);
}

const Label* kernel_with_most_excess(const Examination& found) {
  Times peers;
  for (const Range& peer : found.subject.peers) peers.items.push_back({peer.time});
  peers.join();
  double seen_ms = 0;
  for (const Stretch& peer : peers.items)
    seen_ms += ms_of(peer.time) - found.scene->gpu_gaps.ms_within(peer.time);
  const double weight = seen_ms > 0 ? found.subject.usual_ms / seen_ms : 0;
  std::map<std::string_view, std::pair<double, const Label*>> excess;
  for (const Named& work : found.scene->gpu_work) {
    auto& [ms, label] = excess[work.label->name];
    ms += ms_of(common(work.time, found.subject.slow.time)) - weight * peers.ms_within(work.time);
    label = work.label;
  }
  return std::ranges::max_element(excess, {}, [](const auto& one) { return one.second.first; })
      ->second.second;
}

// A wait for the GPU is the GPU's fault as far as it had more to do than usual.
void separate_gpu_work(Examination& found) {
  const auto wait = std::ranges::find(found.shares, Cause::kGpuSync,
                                      [](const Share& one) { return one.blame.cause; });
  const Times& busy = found.scene->gpu_busy;
  if (wait == found.shares.end() || busy.items.empty()) return;
  const Range& slow = found.subject.slow;
  const std::vector<Range>& peers = found.subject.peers;
  const Times& gaps = found.scene->gpu_gaps;
  const double seen_peers = ranges_outside(gaps, peers);
  double peers_ms = 0;
  for (const Range& peer : peers) peers_ms += busy.ms_within(peer.time);
  // Of peers that were not seen, only the most that it can have been is known.
  const double usual_ms = seen_peers >= 1 ? peers_ms / seen_peers : found.subject.usual_ms;
  const double more_ms = busy.ms_within(slow.time) - usual_ms * gaps.share_outside(slow.time);
  double meanwhile_ms = 0;
  for (const Stretch& waited : wait->times.items) meanwhile_ms += busy.ms_within(waited.time);
  Share work = *wait;
  work.ms = std::min({wait->ms, meanwhile_ms, more_ms});
  if (work.ms <= 0) return;
  wait->ms -= work.ms;
  work.blame.label = kernel_with_most_excess(found);
  work.blame.cause = work.blame.label->name.find("nccl") != std::string_view::npos
                         ? Cause::kCollective
                         : Cause::kGpu;
  found.shares.push_back(std::move(work));
  std::ranges::stable_sort(found.shares, std::greater(), &Share::ms);
}

// The program itself may say what a wait is.
void name_queues(Examination& found) {
  for (Share& share : found.shares) {
    const auto holds_it = [&](const Named& span) {
      const std::string_view name = span.label->name;
      return name != found.subject.name &&
             (name.find("queue") != name.npos || name.find("Queue") != name.npos) &&
             share.times.ms_within(span.time) >= 0.7 * share.ms &&
             ms_of(span.time) <= found.subject.slow.ms() &&
             ms_of(common(span.time, found.subject.slow.time)) >= ms_of(span.time);
    };
    const bool waits = share.blame.cause == Cause::kBlocked || share.blame.cause == Cause::kUnknown;
    if (waits && std::ranges::any_of(found.scene->thread(found.subject.slow.tid).spans, holds_it)) {
      share.blame.cause = Cause::kQueue;
    }
  }
}

void name_ops_in_gaps(Examination& found) {
  if (!meets_op_gaps(found)) return;
  for (Share& share : found.shares) {
    if (share.blame.cause == Cause::kOp) share.blame.label = op_despite_gaps(found, share);
  }
}

}  // namespace

Examination examine(Process& process, Case subject) {
  const bool with_detail = keep_peers_with_detail(process, subject);
  keep_peers_to_read(views::BudgetGaps::read(process).of_ops, subject);
  Times times{{{subject.slow.time}}};
  double peers_ms = 0;
  for (const Range& peer : subject.peers) {
    times.items.push_back({peer.time});
    peers_ms += peer.ms();
  }
  Examination found{read_scene(process, times, with_detail), std::move(subject), {}};
  Ledger slow;
  Ledger usual;
  enter(*found.scene, found.subject.slow, 1, slow);
  for (const Range& peer : found.subject.peers) {
    if (peers_ms > 0) enter(*found.scene, peer, found.subject.usual_ms / peers_ms, usual);
  }
  found.shares = excess_of(slow, usual, meets_op_gaps(found));
  name_ops_in_gaps(found);
  absorb_side_effects(found);
  name_queues(found);
  separate_gpu_work(found);
  drop_small_shares(found);
  return found;
}

Examination examine_thread(std::shared_ptr<const Scene> scene, std::uint32_t tid,
                           const Times& times) {
  Examination found{std::move(scene), {}, {}};
  found.subject.slow = {.time = times.whole(), .tid = tid};
  Ledger ledger;
  for (const Stretch& part : times.items)
    enter(*found.scene, {.time = part.time, .tid = tid}, 1, ledger);
  for (auto& [blame, account] : ledger) {
    if (blame.at != nullptr && blame.at->awaits == Awaits::kWork) account.ms = 0;
  }
  found.shares = excess_of(ledger, {});
  name_ops_in_gaps(found);
  separate_gpu_work(found);
  drop_small_shares(found);
  return found;
}

}  // namespace contprof::causes
