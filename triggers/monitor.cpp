#include "triggers/monitor.h"

#include <algorithm>
#include <functional>

#include "recorder/log.h"
#include "recorder/ring/open_reader.h"
#include "triggers/dump_signal.h"

namespace contprof {
namespace {

constexpr Ticks kShortestPoll = ticks_from_ms(10);
constexpr Ticks kLongestPoll = ticks_from_ms(100);
constexpr Ticks kUpkeepPeriod = kTicksPerSecond;

// Counts, as a dump goes by, the ranges like its subject and how many were over the limit.
class PeerCount final : public EventSink {
 public:
  using Report = std::function<void(std::uint64_t total, std::uint64_t breaching)>;

  PeerCount(const Incident& incident, Report report)
      : category_(incident.subject.category),
        name_(incident.subject.name),
        limit_ns_(incident.rule->timing().limit * kTickNs),
        report_(std::move(report)) {}

  void event(const Event& event) override {
    if (event.category != category_ || event.name != name_) return;
    ++total_;
    if (event.end_ns - event.start_ns > limit_ns_) ++breaching_;
  }
  void end(const RecordingInfo& /*info*/) override { report_(total_, breaching_); }

 private:
  Category category_;
  std::string name_;
  std::int64_t limit_ns_;
  Report report_;
  std::uint64_t total_ = 0;
  std::uint64_t breaching_ = 0;
};

}  // namespace

Monitor::Monitor(Ring& ring, Dumper& dumper, Hooks hooks)
    : ring_(ring), dumper_(dumper), hooks_(std::move(hooks)) {
  thread_.start("contprof-watch", [this](BackgroundThread& /*self*/) { run(); });
}

void Monitor::set_rules(RuleId id, const std::vector<std::shared_ptr<const Rule>>& rules) {
  const std::lock_guard lock(mutex_);
  if (const auto old = rules_by_set_.extract(id)) {
    observe();
    for (const RuleId rule : old.mapped()) incidents_.remove_rule(rule);
  }
  for (const auto& rule : rules) {
    incidents_.add_rule(rules_by_set_[id].emplace_back(next_rule_++), rule);
  }
  ring_.notices().set_threshold(incidents_.shortest_limit());
  dump_signal_bell().ring();
}

void Monitor::expect_slow(bool entering) {
  const std::lock_guard lock(mutex_);
  entering ? incidents_.excuses().begin(now()) : incidents_.excuses().end(now());
}

std::uint64_t Monitor::suppressed() const {
  const std::lock_guard lock(mutex_);
  return incidents_.suppressed();
}

void Monitor::run() {
  for (Ticks next_upkeep = 0; !stopping_.load();) {
    const Ticks time = now();
    std::optional<DumpRequest> request;
    Ticks wake_at = time + kUpkeepPeriod;
    {
      const std::lock_guard lock(mutex_);
      observe();
      if (incidents_.due() <= time) request = take_request();
      if (const Ticks limit = incidents_.shortest_limit(); limit != kNever) {
        wake_at =
            std::min(time + std::clamp(limit / 4, kShortestPoll, kLongestPoll), incidents_.due());
      }
    }
    if (request) dumper_.submit(std::move(*request));
    wake_at = std::min(wake_at, hooks_.chores(*this, time));
    if (time >= next_upkeep) {
      ring_.maintain();
      next_upkeep = time + kUpkeepPeriod;
    }
    dump_signal_bell().wait_until(wake_at);
  }
}

void Monitor::observe() {
  const Ticks limit = incidents_.shortest_limit();
  ring_.notices().set_threshold(limit);
  const Ticks time = now();
  std::vector<Activity> open;
  if (limit != kNever) open = read_open_ranges(ring_.view(), time - limit, time);
  incidents_.observe(time, std::move(open), ring_.notices().take_all());
}

std::optional<DumpRequest> Monitor::take_request() {
  std::optional<Incident> incident = incidents_.take(now());
  if (!incident) return std::nullopt;
  const auto report = [this, id = incident->rule_id, rule = incident->rule](auto total, auto slow) {
    std::unique_lock lock(mutex_);
    if (!incidents_.note_peers(id, total, slow)) return;
    lock.unlock();
    say("most spans break the rule " + rule->describe() + " (" + std::to_string(slow) + " of " +
        std::to_string(total) + "), so it backs off and dumps ever less often; raise its limit");
  };
  auto peers = std::make_shared<PeerCount>(*incident, report);
  return DumpRequest{std::string(incident->rule->kind()), {}, incident->fired_at, incident, peers};
}

void Monitor::stop_thread() {
  stopping_.store(true);
  dump_signal_bell().ring();
  thread_.stop();
}

void Monitor::finish() {
  stop_thread();
  std::unique_lock lock(mutex_);
  observe();
  std::optional<DumpRequest> request = take_request();
  lock.unlock();
  if (request) dumper_.submit(std::move(*request));
}

}  // namespace contprof
