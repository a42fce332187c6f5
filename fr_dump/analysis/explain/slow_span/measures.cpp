#include "fr_dump/analysis/explain/slow_span/measures.h"

#include <cmath>

#include "fr_dump/model/wording.h"

namespace contprof::causes {
namespace {

// Counters are read about this often.
constexpr std::int64_t kCounterLagNs = 150 * kMsNs;

double value_at(const std::vector<Reading>& readings, std::int64_t ns) {
  const auto later = std::ranges::upper_bound(readings, ns, {}, &Reading::time_ns);
  return later != readings.begin() ? std::prev(later)->value : readings.empty() ? 0 : later->value;
}

double ranges_with(const Scene& scene, Track<Named> Thread::*track, std::span<const Range> ranges) {
  if (track == &Thread::ops) return ranges_outside(scene.op_gaps, ranges);
  if (track == &Thread::cuda_waits) return ranges_outside(scene.gpu_gaps, ranges);
  return static_cast<double>(ranges.size());
}

}  // namespace

double ranges_outside(const Times& gaps, std::span<const Range> ranges) {
  double sum = 0;
  for (const Range& range : ranges) {
    const double share = gaps.share_outside(range.time);
    sum += share >= kAsGoodAsWhole ? 1 : share;
  }
  return sum;
}

bool meets_op_gaps(const Examination& found) {
  const Times& gaps = found.scene->op_gaps;
  const std::vector<Range>& peers = found.subject.peers;
  return gaps.share_outside(found.subject.slow.time) < kAsGoodAsWhole ||
         ranges_outside(gaps, peers) < static_cast<double>(peers.size());
}

std::optional<ManyCalls> many_calls_of(const Examination& found, const Share& share) {
  constexpr double kFewest = 20;
  if (share.blame.cause != Cause::kCollective || found.subject.peers.empty()) return std::nullopt;
  Times peers;
  for (const Range& peer : found.subject.peers) peers.items.push_back({peer.time});
  peers.join();
  ManyCalls calls;
  for (const Call& call : found.scene->calls) {
    const Period start{call.time.begin_ns, call.time.begin_ns};
    if (found.subject.slow.time.meets(start)) {
      ++calls.count;
      calls.longest_ms = std::max(calls.longest_ms, ms_of(call.time));
    } else if (peers.meets(start)) {
      calls.usual += 1 / static_cast<double>(found.subject.peers.size());
    }
  }
  const bool are_many = calls.count >= std::max(kFewest, 3 * calls.usual);
  return are_many && calls.longest_ms < share.ms / 4 ? std::optional(calls) : std::nullopt;
}

Tally tally(const Scene& scene, Track<Named> Thread::*track, std::span<const Range> ranges,
            std::string_view name) {
  Tally sum;
  const double weight = 1 / std::max(ranges_with(scene, track, ranges), 1.0);
  for (const Range& range : ranges) {
    (scene.thread(range.tid).*track).each(range.time, [&](Period part, const Named& one) {
      if (!name.empty() && one.label->name != name) return;
      sum.count += weight;
      sum.ms += weight * ms_of(part);
      sum.ms_by_detail[one.label->detail] += ms_of(part);
    });
  }
  return sum;
}

std::string average_text(double count) {
  return count >= 100 ? fmt::format("{:.0f}", count) : fmt::format("{:.3g}", count);
}

std::string tally_text(const Examination& found, Track<Named> Thread::*track, std::string_view name,
                       std::string_view noun) {
  const Tally slow = tally(*found.scene, track, {&found.subject.slow, 1}, name);
  std::string text =
      fmt::format("{} took {}", counted(std::lround(slow.count), noun), format_ms(slow.ms));
  if (ranges_with(*found.scene, track, {&found.subject.slow, 1}) < 1) {
    text += " in the part that was recorded";
  }
  const double peers = ranges_with(*found.scene, track, found.subject.peers);
  if (peers < 1) return text;
  const Tally usual = tally(*found.scene, track, found.subject.peers, name);
  if (usual.count == 0) {
    const bool are_whole = peers == static_cast<double>(found.subject.peers.size());
    return text + (are_whole ? "; its peers have none" : "; none was recorded in its peers");
  }
  return fmt::format("{}; its peers average {}, in {}", text, average_text(usual.count),
                     format_ms(usual.ms));
}

double rise_of(const Examination& found, std::string_view ending) {
  const Period time = found.subject.slow.time;
  double rise = 0;
  for (const auto& [name, readings] : found.scene->counters) {
    if (!name.ends_with(ending)) continue;
    rise += highest(readings, {time.begin_ns, time.end_ns + kCounterLagNs}) -
            value_at(readings, time.begin_ns);
  }
  return rise;
}

double highest(const std::vector<Reading>& readings, Period time) {
  double most = value_at(readings, time.begin_ns);
  for (const Reading& reading : readings) {
    if (time.meets({reading.time_ns, reading.time_ns})) most = std::max(most, reading.value);
  }
  return most;
}

std::string_view system_call_of(const Examination& found, const Share& share) {
  if (share.blame.cause != Cause::kBlocked || share.blame.is_await) return {};
  std::map<std::string_view, double> ms;
  for (const Stretch& wait : share.times.items) {
    found.scene->thread(found.subject.slow.tid)
        .samples.each(wait.time, [&ms](Period part, const Sample& sample) {
          if (!sample.call.empty()) ms[sample.call] += ms_of(part);
        });
  }
  return longest_of(ms);
}

}  // namespace contprof::causes
