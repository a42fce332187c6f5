#include "triggers/job/rank_link.h"

#include <unistd.h>

#include <algorithm>
#include <optional>

#include "base/log.h"
#include "triggers/job/local_socket.h"
#include "triggers/job/peers.h"

namespace contprof {
namespace {

constexpr Ticks kBetweenQuestions = ticks_from_ms(500);
// A wait on the socket does not hear the thread's bell.
constexpr Ticks kLongestListen = ticks_from_ms(100);
constexpr Ticks kTimeForLeader = 3 * kTicksPerSecond;

}  // namespace

// The link's thread.
class RankLink::Member {
 public:
  Member(RankLink& link, const JobStore& store, BackgroundThread& thread)
      : link_(link),
        store_(store),
        thread_(thread),
        leader_(LocalAddress::of("store", store.address.hosts.front() + " " +
                                              std::to_string(store.address.port) + store.prefix)) {}

  void run() {
    // Where a sandbox has no such sockets, each rank speaks for itself.
    if (socket_.take_any()) follow();
    if (!thread_.stopping()) lead();
  }

 private:
  // Returns once this rank is the leader, or the thread is stopping.
  void follow() {
    for (Ticks heard_at = now(); !thread_.stopping();) {
      if (!socket_.send(leader_, bytes_of(link_.report())) && socket_.take(leader_)) return;
      socket_.wait(kLongestListen);
      while (const auto datagram = socket_.receive()) {
        if (const auto news = value_in<JobNews>(datagram->bytes)) link_.hear(*news);
        heard_at = now();
        has_followed_ = true;
      }
      if (now() - heard_at > kTimeForLeader) link_.hear({.is_silent = 1});
      thread_.sleep_until(now() + kBetweenQuestions / 2 + random_time_below(kBetweenQuestions / 2));
    }
  }

  void lead() {
    // A job's ranks start together, and end together, when there is no point in connecting.
    const Ticks spread = store_.placing.world_size * ticks_from_ms(1);
    const Ticks delay = (has_followed_ ? kTicksPerSecond : 0) + random_time_below(spread + 1);
    StorePoller poller(store_, now() + delay, [&] { return serve(poller); });
    while (serve(poller)) {
      const Ticks left = poller.due() - now();
      left <= 0 ? poller.poll() : socket_.wait(std::min(left, kLongestListen));
    }
  }

  // False once the thread is stopping.
  bool serve(StorePoller& poller) {
    constexpr int kMostAtOnce = 256;
    poller.take(link_.report());
    link_.hear(poller.news());
    for (int count = 0; count < kMostAtOnce; ++count) {
      const std::optional<LocalSocket::Datagram> datagram = socket_.receive();
      if (!datagram) break;
      if (const auto report = value_in<RankReport>(datagram->bytes)) poller.take(*report);
      socket_.send(datagram->from, bytes_of(poller.news()));
    }
    return !thread_.stopping();
  }

  RankLink& link_;
  const JobStore& store_;
  BackgroundThread& thread_;
  LocalAddress leader_;
  LocalSocket socket_;
  bool has_followed_ = false;
};

void RankLink::connect(const JobStore& store) {
  disconnect();
  control_block_.placing.try_store(store.placing);
  control_block_.clock_offset.try_store({0, store.placing.rank == 0 ? 0 : -1});
  if (store.address.hosts.empty()) return;
  {
    const std::lock_guard lock(mutex_);
    state_ = State::kConnecting;
    rank_ = store.placing.rank;
  }
  thread_.start("contprof-ranks",
                [this, store](BackgroundThread& self) { Member(*this, store, self).run(); });
}

void RankLink::disconnect() {
  linger();
  thread_.stop();
  const std::lock_guard lock(mutex_);
  state_ = State::kUnused;
  nonce_ = 0;
  unsent_ = {};
}

std::uint64_t RankLink::id_of(std::uint64_t number) const {
  return nonce_ + number * 2 * 0x9e3779b97f4a7c15U;  // odd, as the nonce is
}

void RankLink::spread(PeerDumpRequest& incident) {
  const std::lock_guard lock(mutex_);
  if (nonce_ == 0) return;
  incident.id = id_of(++latest_);
  const std::int64_t lasted_ns = incident.until_ns - incident.trouble_began_ns;
  unsent_ = {latest_, incident.trouble_ended_ns != 0 ? lasted_ns : -1, incident.kind,
             FixedText<240>::of("rank " + std::to_string(rank_) + ": " + incident.cause.str())};
  spread_at_ = now();
  thread_.wake();
}

RankReport RankLink::report() {
  const bool is_slow = was_slow_.exchange(false) || is_slow_.load();
  if (is_slow) slow_told_at_.store(now());
  const std::lock_guard lock(mutex_);
  return {rank_, is_slow ? 1U : 0U, unsent_};
}

void RankLink::hear(const JobNews& news) {
  if (news.has_offset != 0) control_block_.clock_offset.store_if_changed(news.offset);
  if (news.slow_for > 0) control_block_.ranks_slow_until.store(now() + news.slow_for);
  std::unique_lock lock(mutex_);
  if (news.nonce != 0) {
    // What a new store holds is from before this process.
    if (std::exchange(nonce_, news.nonce) != news.nonce) latest_ = news.latest.number;
    state_ = State::kOn;
    time_to_be_seen_ = news.period + kBetweenQuestions;
    hear_incident(news.latest, time_to_be_seen_);
  }
  if (news.is_silent == 0) return;
  state_ = State::kSilent;
  // At a job's end the store goes first, and that is no news.
  if (unsent_.number == 0 || thread_.stopping()) return;
  lock.unlock();
  say_once("the job's store does not answer, so other hosts may not dump for this incident");
}

void RankLink::hear_incident(const RankIncident& incident, Ticks age) {
  constexpr std::int64_t kLongestTroubleNs = std::int64_t{1} << 55;
  if (incident.number >= unsent_.number) unsent_ = {};
  if (incident.number <= latest_) return;
  latest_ = incident.number;
  // Counted back from now, which needs no clock offset.
  const std::int64_t time = wall_now_ns();
  const std::int64_t began =
      time - std::clamp<std::int64_t>(incident.trouble_ns, 0, kLongestTroubleNs) - age * kTickNs;
  post_dump_request(
      control_block_,
      {id_of(incident.number), began, incident.trouble_ns >= 0 ? time : 0, time, time,
       /*from_other_host=*/1, incident.kind, FixedText<512>::of(incident.cause.str())});
}

void RankLink::linger() {
  for (;; usleep(5000)) {
    const std::lock_guard lock(mutex_);
    // Rank 0 may hold the store, and the others have to see the incident before that goes.
    if (state_ != State::kOn || now() > spread_at_ + time_to_be_seen_ ||
        (unsent_.number == 0 && rank_ != 0))
      return;
  }
}

void RankLink::set_slow(bool is_slow) {
  is_slow_.store(is_slow);
  note_slow();
}

void RankLink::note_slow() {
  was_slow_.store(true);
  if (now() - slow_told_at_.load() > kTicksPerSecond) thread_.wake();
}

std::string RankLink::status() const {
  const std::lock_guard lock(mutex_);
  switch (state_) {
    case State::kUnused:
      return "off: there is no process group with a TCP store";
    case State::kConnecting:
      return "off: still connecting";
    case State::kSilent:
      return "off: it does not answer";
    case State::kOn:
      break;
  }
  return "on";
}

}  // namespace contprof
