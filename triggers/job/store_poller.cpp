#include "triggers/job/store_poller.h"

#include <algorithm>
#include <utility>

#include "triggers/job/local_socket.h"

namespace contprof {
namespace {

constexpr Ticks kBeatPeriod = kBeatPeriodNs / kTickNs;
constexpr Ticks kShortestPeriod = kTicksPerSecond;
// In a large job the period grows, so that the load on the store stays the same.
constexpr Ticks kPeriodForEachHost = ticks_from_ms(4);
// A small job polls at each beat at first, to measure the clock soon.
constexpr std::uint64_t kEagerPolls = 24;
constexpr std::uint32_t kMostEagerHosts = 32;
// A reading of the clock needs another within the beats that rank 0 remembers.
constexpr std::uint64_t kPollsForEachPair = 8;
constexpr Ticks kTimeToAnswerAPoll = 3 * kTicksPerSecond;
constexpr Ticks kLongestRetry = 300 * kTicksPerSecond;

bool is_plausible(const Beat& beat) {
  const auto is_time = [](std::int64_t ns) { return ns >= 0 && ns < std::int64_t{1} << 62; };
  return is_time(beat.sent_ns) &&
         std::ranges::all_of(beat.earlier, is_time, &Beat::Earlier::acknowledged_ns);
}

}  // namespace

Ticks random_time_below(Ticks limit) { return static_cast<Ticks>(random_id() % limit); }

Ticks poll_period(std::uint32_t hosts) {
  return std::max(kShortestPeriod, hosts * kPeriodForEachHost);
}

StorePoller::StorePoller(const JobStore& store, Ticks first_poll, std::function<bool()> meanwhile)
    : prefix_(store.prefix),
      world_size_(store.placing.world_size),
      client_(store.address, std::move(meanwhile)),
      ranks_{store.placing.rank},
      due_(first_poll) {}

// The others are taken to have as many ranks as this one.
std::uint32_t StorePoller::hosts() const { return world_size_ / ranks_.size(); }

void StorePoller::take(const RankReport& report) {
  if (report.rank < world_size_) ranks_.insert(report.rank);
  is_slow_ |= report.is_slow != 0;
  const bool is_new = report.unsent.number > std::max(unsent_.number, news_.latest.number);
  if (is_new) unsent_ = report.unsent;
  const bool is_urgent = is_new || (is_slow_ && now() - slow_told_at_ > poll_period(hosts()));
  if (is_urgent && retry_ == 0 && polls_ != 0) due_ = now();
}

JobNews StorePoller::news() const {
  JobNews news = news_;
  news.is_silent = retry_ != 0 || now() - asking_since_ > kTimeToAnswerAPoll ? 1 : 0;
  news.period = poll_period(hosts());
  news.slow_for = std::max<Ticks>(slow_until_ - now(), 0);
  return news;
}

void StorePoller::poll() {
  asking_since_ = now();
  const bool has_answered = exchange();
  asking_since_ = kNever;
  if (has_answered) {
    retry_ = 0;
    ++polls_;
    due_ = unsent_.number != 0 ? now() : next_poll();
  } else {
    retry_ = std::min(std::max(2 * retry_, poll_period(hosts())), kLongestRetry);
    due_ = now() + retry_ / 2 + random_time_below(retry_);
  }
}

bool StorePoller::exchange() {
  const bool is_first = polls_ == 0 || retry_ != 0;
  if (std::exchange(is_slow_, false)) {
    client_.set(prefix_ + "slow", bytes_of(random_id()));
    slow_told_at_ = now();
  }
  const bool beats = has_rank_zero();
  const std::int64_t asked_ns = wall_now_ns();
  const std::int64_t last_sent_ns = std::exchange(beat_.sent_ns, asked_ns);
  if (beats) client_.set(prefix_ + "beat", bytes_of(beat_));
  const bool tells = unsent_.number != 0;
  std::vector<StoreClient::Swap> swaps{
      {prefix_ + "incident", tells ? incident_ : "", tells ? bytes_of(unsent_) : ""},
      {prefix_ + "slow"},
      {prefix_ + "beat"},
  };
  if (is_first) swaps.push_back({prefix_ + "nonce", {}, bytes_of(random_id())});
  const auto values = client_.exchange(swaps);
  const std::int64_t answered_ns = wall_now_ns();
  if (!values) return false;

  if (is_first) news_.nonce = value_in<std::uint64_t>(values->back()).value_or(1);
  incident_ = (*values)[0];
  news_.latest = value_in<RankIncident>(incident_).value_or(RankIncident{});
  if (news_.latest.number >= unsent_.number) unsent_ = {};
  // It must outlast a poll of the slow rank's host, and one of ours.
  if (std::exchange(slow_, (*values)[1]) != (*values)[1] && !is_first) {
    slow_until_ = now() + 3 * poll_period(hosts());
  }
  if (beats) {
    std::shift_right(beat_.earlier.begin(), beat_.earlier.end(), 1);
    beat_.earlier[0] = {last_sent_ns, answered_ns};
    news_.has_offset = 1;
    news_.offset = {0, 0};
  } else {
    note_beat(asked_ns, answered_ns, (*values)[2]);
  }
  return true;
}

void StorePoller::note_beat(std::int64_t asked_ns, std::int64_t answered_ns,
                            const std::string& bytes) {
  const std::optional<Beat> beat = value_in<Beat>(bytes);
  if (!beat || !is_plausible(*beat)) return;
  bounds_.add(asked_ns, answered_ns, *beat);
  // Until it has a measurement of its own, that of the rank that polled before still holds.
  news_.has_offset |= bounds_.estimate() ? 1 : 0;
  news_.offset = bounds_.estimate().value_or(ClockOffset{0, -1});
}

Ticks StorePoller::next_poll() {
  const std::int64_t time = wall_now_ns();
  if (has_rank_zero()) return now() + (kBeatPeriodNs - time % kBeatPeriodNs) / kTickNs;
  const Ticks period = polls_ % kPollsForEachPair == 1 ? kShortestPeriod : poll_period(hosts());
  // Aiming adds up to a beat.
  const Ticks pause = polls_ < kEagerPolls && hosts() <= kMostEagerHosts
                          ? kBeatPeriod / 2
                          : period - kBeatPeriod - random_time_below(period / 4);
  return now() + (bounds_.aim(time + pause * kTickNs, random_id()) - time) / kTickNs;
}

}  // namespace contprof
