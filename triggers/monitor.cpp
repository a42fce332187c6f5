#include "triggers/monitor.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/log_queue.h"
#include "base/wake_ups.h"
#include "dump/events.h"
#include "recorder/budget/budget_source.h"
#include "recorder/ring/collective.h"
#include "recorder/ring/duration_history.h"
#include "recorder/ring/memory_area.h"
#include "recorder/ring/snapshot.h"
#include "recorder/ring/writer.h"
#include "triggers/recent_past.h"
#include "triggers/rules/rule.h"
#include "triggers/signals/dump_signal.h"

namespace contprof {
namespace {

constexpr Ticks kLongestAlertPoll = ticks_from_ms(100);
// An observation is seen only once it is over, and its notice waits for a poll.
constexpr Ticks kLongestNoticeWait = ticks_from_ms(250);
constexpr Ticks kBaselinePoll = ticks_from_ms(50);
// ProgressTracker, and a stop of the whole process, are only known to within a period.
constexpr Ticks kPollsPerQuietLimit = 32;

Ticks quarter_of(Ticks limit) { return std::clamp(limit / 4, kShortestPoll, kLongestAlertPoll); }

constexpr Ticks kUpkeepPeriod = kLongestPoll;
constexpr std::size_t kCrowdOfNotices = 64;
constexpr Ticks kShortestFreeze = ticks_from_ms(50);
constexpr Ticks kTimeToFreeze = ticks_from_ms(500);  // from asking for a dump to its snapshot
constexpr Ticks kBetweenStacks = kTicksPerSecond;
constexpr Ticks kBetweenStacksOfHangs = ticks_from_ms(100);

void add_baselines(const DurationHistory& history, std::vector<Activity>& open) {
  std::map<std::pair<Category, std::string_view>, Baseline> by_name;
  for (Activity& range : open) {
    if (!DurationHistory::covers(range.category)) continue;
    const auto [known, is_new] = by_name.try_emplace({range.category, range.name});
    if (is_new) known->second = history.baseline(range.category, range.name);
    range.baseline = known->second;
  }
}

// Counts, as a dump goes by, the ranges like its subject and how many were over the limit.
class BaselineCount final : public EventSink {
 public:
  using Report = std::function<void(std::uint64_t total, std::uint64_t breaching)>;

  BaselineCount(const Incident& incident, Report report)
      : category_(incident.subject.category),
        name_(incident.subject.name),
        limit_ns_(incident.limit * kTickNs),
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

Ticks calm_period(const ShortestLimits& limits) {
  Ticks period =
      std::clamp(limits.quiet / kPollsPerQuietLimit, quarter_of(limits.quiet), kLongestPoll);
  if (limits.duration != kNever) {
    period = std::min(period, std::clamp(limits.duration, kShortestPoll, kLongestNoticeWait));
  }
  return std::min(period, limits.outlier);
}

Ticks alert_period(const ShortestLimits& limits) {
  return std::min(calm_period(limits), quarter_of(limits.duration));
}

Monitor::Monitor(Ring& ring, Dumper& dumper, Hooks hooks)
    : ring_(ring), dumper_(dumper), hooks_(std::move(hooks)), learning_(ring) {
  thread_.start("contprof-watch", [this](BackgroundThread& /*self*/) { run(); });
}

void Monitor::set_rules(RuleId id, const std::vector<std::shared_ptr<const Rule>>& rules) {
  const std::lock_guard lock(mutex_);
  if (const auto old = rules_by_set_.extract(id)) {
    observe();
    for (const RuleId rule : old.mapped()) incidents_.remove_rule(rule);
  }
  collectives_.set_rule(id, nullptr);
  memory_.set_rule(id, nullptr);
  learning_.remove_rules(id);
  for (const auto& rule : rules) {
    if (rule->measure() == Measure::kTimeInCollective) {
      collectives_.set_rule(id, rule);
    } else if (rule->measure() == Measure::kMemory) {
      memory_.set_rule(id, rule);
    } else if (!learning_.add_rule(id, rule)) {
      incidents_.add_rule(rules_by_set_[id].emplace_back(next_rule_++), rule);
    }
  }
  tell_writers();
  next_poll_ = std::min(next_poll_, now());  // so a stop from now on is seen in full
  dump_signal_bell().ring();
}

void Monitor::expect_slow(bool entering) {
  const std::lock_guard lock(mutex_);
  entering ? incidents_.exempt().begin(now()) : incidents_.exempt().end(now());
}

std::uint64_t Monitor::suppressed() const {
  const std::lock_guard lock(mutex_);
  return incidents_.suppressed();
}

void Monitor::run() {
  for (Ticks next_upkeep = 0; !stopping_.load();) {
    const Ticks time = now();
    std::optional<DumpRequest> request;
    Ticks wake_at = 0;
    bool in_trouble = false;
    bool needs_detail = false;
    bool keeps_ranks_waiting = false;
    std::optional<Interval> to_sample;
    {
      const std::lock_guard lock(mutex_);
      observe();
      in_trouble = wants_stacks(now());
      if (const std::optional<Ticks> since = incidents_.under_way_since())
        ring_.sampling().boost(
            {*since - incidents_.shortest_limit(), last_poll_ + SamplingState::kLateFor});
      if (auto hang = collectives_.observe(collective_status(last_poll_), incidents_.exempt())) {
        request = request_for_collective(std::move(*hang));
        in_trouble = true;
      } else if (incidents_.due() <= last_poll_) {
        request = take_request();
      }
      if (!request) request = request_for_memory();
      if (!request) request = learning_.take_request(last_poll_, incidents_.exempt());
      keeps_ranks_waiting = learning_.keeps_ranks_waiting();
      if (const Ticks until = learning_.slowdowns().suspected_until(); until > last_poll_)
        ring_.sampling().boost({last_poll_, until});
      to_sample = learning_.slowdowns().take_wish();
      if (request) detail_until_ = last_poll_ + kTimeToFreeze;
      needs_detail = incidents_.due() != kNever || suspects_trouble_ || last_poll_ < detail_until_;
      wake_at = plan_next_poll(needs_detail);
    }
    budget::BudgetSource::instance().insist_on_detail(needs_detail);
    if (in_trouble) hooks_.on_breach();
    if (keeps_ranks_waiting) hooks_.on_routine_work();
    if (to_sample) take_sample(*to_sample);
    if (request) dumper_.submit(std::move(*request));
    wake_at = std::min(wake_at, hooks_.chores(*this, time));
    if (time >= next_upkeep) {
      ring_.maintain();
      say_overdue_lines();
      next_upkeep = next_wake_up(time, kUpkeepPeriod);
    }
    dump_signal_bell().wait_until(wake_at);
  }
  budget::BudgetSource::instance().insist_on_detail(false);
}

void Monitor::take_sample(Interval time) {
  std::string dump = sample_overview(ring_.view(), time);
  const std::lock_guard lock(mutex_);
  learning_.slowdowns().keep_sample(time, std::move(dump));
}

void Monitor::attach_pace(std::map<std::string, std::string>& attachments) {
  const std::lock_guard lock(mutex_);
  learning_.slowdowns().attach(clock_of(ring_.view().header()), attachments);
}

bool Monitor::watches_collectives() const {
  return collectives_.rule()->timing().limit != kNever &&
         GroupTable(ring_.view()).totals().groups.load(kRelaxed) != 0;
}

CollectiveWatch::Status Monitor::collective_status(Ticks time) const {
  CollectiveWatch::Status status{time, {}};
  if (!watches_collectives()) return status;
  const GroupTable::Totals& totals = GroupTable(ring_.view()).totals();
  // The totals first: what completes in between must not end the start-up of a call seen open.
  status.completed = totals.completed.load();
  status.reductions = totals.reductions.load();
  status.open = read_open_ranges(ring_.view(), time, time);
  std::erase_if(status.open,
                [](const Activity& range) { return range.category != Category::kCollective; });
  status.a_rank_is_slow = ring_.view().control_block().ranks_slow_until.load() > time;
  return status;
}

// This is also the dump of whatever is slow because it waits for the collective.
DumpRequest Monitor::request_for_collective(Incident incident) {
  const Activity& call = incident.subject;
  if (const auto other = incidents_.join(incident.fired_at, {call.start, call.end})) {
    incident.merged += 1 + other->merged;
  }
  DumpRequest request{incident.rule->kind(), {}, incident.fired_at};
  request.incident = std::move(incident);
  return request;
}

std::optional<DumpRequest> Monitor::request_for_memory() {
  if (!memory_.has_rules() || last_poll_ < memory_due_) return std::nullopt;
  memory_due_ = next_wake_up(last_poll_, MemoryWatch::kPeriod);
  const MemoryArea area(ring_.view());
  if (const auto latest = area.fixed().latest.try_load(); latest && memory_.can_wait(*latest))
    return std::nullopt;
  const Ticks dumped_at = last_peer_request(ring_.view(), TriggerKind::kMemory);
  std::optional<std::string> reason =
      memory_.observe(area.history(), area.state().limit_kind, dumped_at);
  if (!reason) return std::nullopt;
  return DumpRequest{TriggerKind::kMemory, std::move(*reason), last_poll_};
}

DumpResult Monitor::report_timeout(const Activity& call, std::string_view error) {
  constexpr Ticks kOneFailure = 5 * kTicksPerSecond;
  const std::string group(parse_collective_args(call.args).group);
  const std::lock_guard lock(mutex_);
  const Ticks time = now();
  // After a failure a group's connections are closed, so all of its later calls fail too. But
  // its name may have gone to a new group.
  const std::uint64_t groups_made = GroupTable(ring_.view()).totals().groups.load();
  if (std::exchange(groups_made_, groups_made) != groups_made) failed_groups_.clear();
  const bool is_known = failed_groups_.contains(group);
  if (is_known || time - failed_at_ < kOneFailure) {
    failed_groups_.insert(group);
    return timeout_dump_;
  }
  failed_groups_.insert(group);
  failed_at_ = time;
  collectives_.note_dump(time);
  Incident incident{0, collectives_.rule(), call, time, call.end - call.advanced};
  incident.error = error;
  return timeout_dump_ = dumper_.submit(request_for_collective(std::move(incident)));
}

void Monitor::poll_soon() { dump_signal_bell().ring(); }

void Monitor::note_peer_breach() {
  const std::lock_guard lock(mutex_);
  // The word of a hang can come just after the request for its dump.
  if (!budget::BudgetSource::instance().is_running() || now() - joined_at_ < kTimeToFreeze) return;
  detail_until_ = now() + kLongestWait + kTimeToFreeze;
  poll_soon();
}

ShortestLimits Monitor::limits() const {
  const Ticks of_collectives = watches_collectives() ? collectives_.rule()->timing().limit : kNever;
  return {incidents_.shortest_fixed_limit(), std::min(incidents_.stall_limit(), of_collectives),
          !incidents_.needs_baselines()              ? kNever
          : last_poll_ < ring_.sampling().late_until ? kBaselinePoll
                                                     : kLongestNoticeWait};
}

Ticks Monitor::plan_next_poll(bool needs_detail) {
  // Detail and tracing cost far more than polls, so they should end soon.
  if (needs_detail || has_crowd_of_notices_ || ring_.notices().traces_ops()) {
    next_poll_ = std::min(next_poll_, last_poll_ + alert_period(limits()));
  }
  const Ticks breach = std::min(next_breach_, collectives_.due());
  next_poll_ = std::min(next_poll_, std::max(breach, last_poll_ + kShortestPoll));
  if (learning_.has_rules())
    next_poll_ = std::min(next_poll_, next_wake_up(last_poll_, SlowdownWatch::kPeriod));
  if (memory_.has_rules()) next_poll_ = std::min(next_poll_, memory_due_);
  return std::min(next_poll_, incidents_.due());
}

// When an incident begins while its subject is open, and again as a hang is dumped.
bool Monitor::wants_stacks(Ticks time) {
  const std::optional<Ticks> since = incidents_.under_way_since();
  if (!since) return false;
  const bool wanted = incidents_.due() <= last_poll_
                          ? time - stacks_taken_at_ >= kBetweenStacksOfHangs
                          : *since > stacks_taken_at_ && time - stacks_taken_at_ >= kBetweenStacks;
  if (wanted) stacks_taken_at_ = time;
  return wanted;
}

void Monitor::tell_writers() {
  ring_.notices().set_threshold(incidents_.shortest_fixed_limit());
  ring_.notices().keep_history(incidents_.needs_baselines() || learning_.needs_history());
  learning_.tell_writers();
  tasks_matter.store(incidents_.stall_limit() != kNever, kRelaxed);
}

std::vector<Activity> Monitor::read_open(Ticks time, bool with_progress) {
  if (time - next_poll_ > kShortestFreeze) {
    incidents_.note_freeze({next_poll_, time});
    collectives_.note_freeze({next_poll_, time});
  }
  last_poll_ = time;
  next_poll_ = next_wake_up(time, calm_period(limits()));
  // A range that cannot be late by the next poll matters only as a sign of its thread's progress.
  const Ticks began_by =
      with_progress ? time : std::min(time, next_poll_ - incidents_.shortest_limit());
  incidents_.note_blind_until(budget::BudgetSource::instance().blind_until());
  std::vector<Activity> open = read_open_ranges(ring_.view(), began_by, time);
  if (with_progress) {
    progress_.update(ring_.view(), open, time,
                     std::min(incidents_.stall_limit(), kLongestWait) / 2);
  }
  if (const DurationHistory* history = ring_.notices().history()) {
    add_baselines(*history, open);
    if (with_progress) learning_.note_open(time, incidents_, open);
  }
  return open;
}

void Monitor::observe() {
  const Ticks time = now();
  const Ticks stall_limit = incidents_.stall_limit();
  // With no stall rule, only overdue() needs to know of progress, and roughly.
  std::vector<Activity> open =
      read_open(time, stall_limit != kNever || learning_.has_rules() ||
                          time - progress_.last_update() > kUpkeepPeriod / 2);
  // A task that seems quiet may be running ops, so find out whose they are before it is too late.
  ring_.notices().trace_ops(std::any_of(open.begin(), open.end(), [&](const Activity& range) {
    return range.in_task && time - range.advanced > stall_limit / 8;
  }));
  suspects_trouble_ =
      budget::BudgetSource::instance().is_running() && incidents_.suspects(time, open);
  next_breach_ = incidents_.next_breach(time, next_poll_, open);
  std::erase_if(open, [began_by = time - incidents_.shortest_limit()](const Activity& range) {
    return range.start > began_by;
  });
  std::vector<Activity> ended = ring_.notices().take_all();
  has_crowd_of_notices_ = ended.size() >= kCrowdOfNotices;
  learning_.note_ended(time, incidents_, ended);
  incidents_.observe(time, std::move(open), std::move(ended));
  tell_writers();
}

std::optional<Incident> Monitor::overdue() {
  const std::lock_guard lock(mutex_);
  const Ticks time = now();
  const std::vector<Activity> open = read_open(time, /*with_progress=*/true);
  if (auto hang = collectives_.overdue(collective_status(time), incidents_.exempt())) return hang;
  return incidents_.overdue(time, open);
}

std::optional<Incident> Monitor::join(Interval trouble) {
  const std::lock_guard lock(mutex_);
  observe();
  joined_at_ = now();
  detail_until_ = std::min(detail_until_, joined_at_);
  collectives_.join(collective_status(now()), trouble);
  return incidents_.join(now(), trouble);
}

std::optional<DumpRequest> Monitor::take_request() {
  std::optional<Incident> incident = incidents_.take(now());
  if (!incident) return std::nullopt;
  DumpRequest request{
      .kind = incident->rule->kind(), .time = incident->fired_at, .incident = incident};
  if (incident->rule->measure() != Measure::kDuration) return request;
  const auto report = [this, id = incident->rule_id, rule = incident->rule](auto total, auto slow) {
    std::unique_lock lock(mutex_);
    if (!incidents_.note_baseline(id, total, slow)) return;
    lock.unlock();
    say("most spans break the rule " + rule->describe() + " (" + std::to_string(slow) + " of " +
        std::to_string(total) + "), so it backs off and dumps ever less often; raise its limit");
  };
  request.observer = std::make_shared<BaselineCount>(*incident, report);
  return request;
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
  if (!request) request = learning_.take_request(now(), incidents_.exempt());
  lock.unlock();
  if (request) dumper_.submit(std::move(*request));
}

}  // namespace contprof
