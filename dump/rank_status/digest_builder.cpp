#include "dump/rank_status/digest_builder.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "recorder/args.h"
#include "recorder/event_names.h"

namespace contprof {
namespace {

using CallState = CollectiveRecord::State;

constexpr std::size_t kLongestHistory = 256;
constexpr std::size_t kMostChannels = 4096;
constexpr std::size_t kMostCallsKept = 32768;
constexpr std::size_t kDoneInDigest = 12;
constexpr std::size_t kPendingInDigest = 4;
constexpr std::size_t kMostOmissions = 4;
constexpr std::size_t kLongestCallName = 64;

// The median over a few stretches, so that one pause does not count.
double usual_pace_ms(std::span<const CollectiveRecord> run) {
  const std::size_t stretch = std::max<std::size_t>(run.size() / 5, 1);
  std::vector<double> paces;
  for (std::size_t i = stretch; i < run.size(); i += stretch) {
    paces.push_back(static_cast<double>(run[i].end_ns - run[i - stretch].end_ns) / 1e3 /
                    static_cast<double>(stretch));
  }
  std::sort(paces.begin(), paces.end());
  return paces.empty() ? 0 : std::round(std::max(paces[paces.size() / 2], 0.0)) / 1e3;
}

void note_waits(Channel& channel) {
  const std::vector<CollectiveRecord>& calls = channel.calls;
  std::size_t end = calls.size();
  if (const CollectiveRecord* pending = channel.pending()) end = pending - calls.data();
  const auto is_done = [&calls](std::size_t i) { return calls[i].state == CallState::kDone; };
  while (end > 0 && !is_done(end - 1)) --end;
  if (end == 0) return;
  std::size_t begin = end - 1;
  while (begin > 0 && is_done(begin - 1) &&
         calls[begin - 1].sequence + 1 == calls[begin].sequence) {
    --begin;
  }
  std::int64_t busy_until_ns = 0;
  for (std::size_t i = begin; i < end; ++i) {
    const std::int64_t ns = calls[i].end_ns - std::max(calls[i].start_ns, busy_until_ns);
    const double units = std::round(static_cast<double>(ns) / 1e6 / Channel::kWaitUnitMs);
    channel.waits.push_back(static_cast<std::uint32_t>(std::clamp(units, 0.0, 1e9)));
    busy_until_ns = std::max(busy_until_ns, calls[i].end_ns);
  }
  channel.last_wait = calls[end - 1].sequence;
  channel.pace_ms = usual_pace_ms(std::span(calls).subspan(begin, end - begin));
}

void keep_telling_calls(Channel& channel) {
  const std::vector<CollectiveRecord>& calls = channel.calls;
  const CollectiveRecord* pending = channel.pending();
  const std::size_t at = pending != nullptr ? pending - calls.data() : calls.size();
  const std::size_t end = std::min(at + kPendingInDigest, calls.size());
  std::vector<CollectiveRecord> kept(calls.begin() + (at - std::min(at, kDoneInDigest)),
                                     calls.begin() + end);
  if (end != calls.size()) kept.push_back(calls.back());
  channel.calls = std::move(kept);
}

// A round goes from one occurrence of the call at hand to the next. What was in each of the earlier
// rounds, and less often in the last, has been left out.
std::vector<Omission> omissions_in(const std::vector<Channel>& channels) {
  constexpr std::size_t kMostRounds = 6;
  const Channel& first = channels.front();
  const CollectiveRecord& now = first.pending() != nullptr ? *first.pending() : first.calls.back();
  std::vector<std::int64_t> edges;  // the latest first
  for (auto call = first.calls.rbegin(); call != first.calls.rend(); ++call) {
    const bool is_edge = call->sequence <= now.sequence && call->what == now.what;
    if (is_edge && edges.size() <= kMostRounds) edges.push_back(call->start_ns);
  }
  if (edges.size() <= kMostRounds && first.calls.front().sequence == 1) edges.push_back(0);
  if (edges.size() < 4) return {};
  std::vector<Omission> omitted;
  for (const Channel& channel : channels) {
    std::map<Signature, std::vector<int>> counts;  // by round
    for (const CollectiveRecord& call : channel.calls) {
      for (std::size_t round = 0; round + 1 < edges.size(); ++round) {
        if (call.start_ns >= edges[round] || call.start_ns <= edges[round + 1]) continue;
        ++counts.try_emplace(call.what, edges.size() - 1).first->second[round];
      }
    }
    for (const auto& [what, count] : counts) {
      const bool is_missing = count.front() < *std::min_element(count.begin() + 1, count.end());
      if (is_missing && omitted.size() < kMostOmissions) omitted.push_back({channel.group, what});
    }
  }
  return omitted;
}

auto urgency(const Channel& channel) {
  const CollectiveRecord* pending = channel.pending();
  return std::tuple(pending == nullptr, channel.is_from_plugin(),
                    pending != nullptr ? pending->start_ns : -channel.calls.back().start_ns);
}

}  // namespace

void DigestBuilder::begin(const RecordingInfo& info) {
  digest_ = digest_of_header(info);
  for (const auto& [name, ranks] : info.groups) members_[name] = as_runs(ranks);
  thread_names_ = info.threads;
}

bool DigestBuilder::wants(Section section, std::int64_t /*begin_ns*/, std::int64_t end_ns) const {
  if (section != Section::kOverview) return section != Section::kDetail;
  return end_ns >= (section_ == Section::kOverview ? overview_from_ns_ : needed_from_ns());
}

void DigestBuilder::section(Section section) {
  if (section == Section::kOverview && section_ != section) overview_from_ns_ = needed_from_ns();
  section_ = section;
}

void DigestBuilder::event(const Event& event) {
  if (section_ == Section::kDetail) return;
  if (event.category == Category::kCollective) return add_collective(event);
  if (event.category == Category::kSample) {
    StackTracker& threads = stacks();
    if (event.end_ns >= from_ns_) threads.add_sample(event);
  } else if (event.category == Category::kMark && event.name == kUncaughtExceptionName) {
    stacks().add_exception(event);
  } else if (event.category == Category::kStep && section_ == Section::kOpen &&
             event.start_ns > step_ns_) {
    step_ns_ = event.start_ns;
    digest_.step = event.number;
  }
}

void DigestBuilder::add_collective(const Event& event) {
  CollectiveRecord call{event.number,
                        {std::string(cut_utf8(event.name, kLongestCallName)), 0, {}},
                        event.start_ns,
                        event.end_ns};
  if ((event.flags & kUnfinished) != 0) call.state = CallState::kOpen;
  if ((event.flags & kFailed) != 0) call.state = CallState::kFailed;
  Key key{"", Channel::Way::kAll, -1};
  auto& [group, way, peer] = key;
  std::uint64_t counted_from = 0;
  for_each_arg(event.args, [&](std::string_view name, const ArgValue& value) {
    if (const auto* text = std::get_if<std::string_view>(&value)) {
      if (name == "group") std::get<0>(key) = *text;
      if (name == "completion" && !call.is_unfinished()) call.state = CallState::kUnseen;
      if (name == "dtype") call.what.dtype = cut_utf8(*text, kLongestCallName);
    } else if (const auto* number = std::get_if<std::int64_t>(&value); number && *number >= 0) {
      if (name == "counted_from") counted_from = *number;
      if (name == "bytes") call.what.bytes = *number;
      if (name == "peer" && *number < kMostRanks) std::get<2>(key) = *number;
    }
  });
  if (event.name.starts_with("send")) way = Channel::Way::kSend;
  if (event.name.starts_with("recv")) way = Channel::Way::kRecv;
  if (way == Channel::Way::kAll) peer = -1;
  if (histories_.size() == kMostChannels && !histories_.contains(key)) {
    digest_.lacks_channels = true;
    return;
  }
  if (counted_from != 0) counted_from_[key] = counted_from;
  if (event.start_ns >= active_ns_) {
    active_ns_ = event.start_ns;
    caller_ = event.tid;
  }
  // The overview has older calls, but a reader of the dump does not go through it for them.
  History& history = histories_[key];
  if (section_ == Section::kOverview && !history.empty() && event.number < history.begin()->first) {
    return;
  }
  first_ns_ = std::min(first_ns_, event.end_ns);
  calls_kept_ += history.insert_or_assign(event.number, std::move(call)).second ? 1 : 0;
  const std::size_t room = calls_kept_ < kMostCallsKept ? 2 * kLongestHistory : kDoneInDigest;
  if (history.size() > room) {
    const auto oldest = history.begin();
    history.erase(oldest->second.is_unfinished() ? std::next(oldest) : oldest);
    --calls_kept_;
  }
}

// Long enough for a few steps, without the start-up that came before the first collective.
std::int64_t DigestBuilder::recent_ns() const {
  const std::int64_t span_ns = first_ns_ < digest_.end_ns ? digest_.end_ns - first_ns_ : INT64_MAX;
  return digest_.end_ns - std::min(span_ns, std::clamp(span_ns / 8, 5 * kSecondNs, 30 * kSecondNs));
}

std::int64_t DigestBuilder::needed_from_ns() const {
  // Before its first collective, a rank can have been stuck for any time. One that was stopped
  // or killed has not written its last samples.
  if (active_ns_ == 0) return 0;
  const std::int64_t held_back_ns = digest_.life == RankDigest::Life::kAlive ? 0 : 20'000'000'000;
  return std::min(recent_ns(), active_ns_) - held_back_ns;
}

StackTracker& DigestBuilder::stacks() {
  if (stacks_) return *stacks_;
  from_ns_ = needed_from_ns();
  return stacks_.emplace(digest_.pid, caller_, active_ns_, recent_ns());
}

RankDigest DigestBuilder::finish() {
  stacks().finish(thread_names_, digest_);
  std::vector<Channel>& channels = digest_.channels;
  for (auto& [key, history] : histories_) {
    Channel& channel = channels.emplace_back();
    std::tie(channel.group, channel.way, channel.peer) = key;
    channel.counted_from = counted_from_[key];
    const bool has_one_peer = channel.peer >= 0;
    if (!has_one_peer) channel.members = members_[channel.group];
    for (auto& [sequence, call] : history) channel.calls.push_back(std::move(call));
    history.clear();
    note_waits(channel);
  }
  std::stable_sort(channels.begin(), channels.end(),
                   [](auto& a, auto& b) { return urgency(a) < urgency(b); });
  if (!channels.empty()) digest_.omitted = omissions_in(channels);
  for (Channel& channel : channels) keep_telling_calls(channel);
  return std::move(digest_);
}

}  // namespace contprof
