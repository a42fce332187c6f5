// The Monitor's thread watches open ranges and notices, and asks for dumps. It never touches the
// disk, so it keeps watching while a dump is written.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/background.h"
#include "base/clock.h"
#include "recorder/ring/ring.h"
#include "triggers/dumper.h"
#include "triggers/learning.h"
#include "triggers/rules/collective_watch.h"
#include "triggers/rules/incidents.h"
#include "triggers/rules/memory_watch.h"
#include "triggers/rules/progress_tracker.h"

namespace contprof {

// The watching thread polls at these periods. Each wake-up costs tens of microseconds, which count
// against max_overhead, so it polls as seldom as the rules allow.

inline constexpr Ticks kShortestPoll = ticks_from_ms(10);
inline constexpr Ticks kLongestPoll = kTicksPerSecond;

// The shortest limit of each kind, or kNever.
struct ShortestLimits {
  Ticks duration = kNever;
  Ticks quiet = kNever;    // of stalls and collectives
  Ticks outlier = kNever;  // how soon one is to be seen
};

// Work that begins just after a poll cannot be late before the next, which can then tell when it
// will be. So the polls in between are only for work that is about to break a rule.
Ticks calm_period(const ShortestLimits& limits);
// While trouble is under way, or suspected.
Ticks alert_period(const ShortestLimits& limits);

class Monitor {
 public:
  // These run on the monitor's thread, with no lock held, and must be quick.
  struct Hooks {
    // Trouble is under way, so this is the time to capture stacks.
    std::function<void()> on_breach;
    // Other work for the thread. Returns when it is next due.
    std::function<Ticks(Monitor& monitor, Ticks time)> chores;
    // This rank is at routine work, for which the others may have to wait.
    std::function<void()> on_routine_work = [] {};
  };

  // The dumper must finish before the monitor is destroyed.
  Monitor(Ring& ring, Dumper& dumper, Hooks hooks);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor() { stop_thread(); }

  // Replaces the rules that were set under this id. Breaches up to now still count.
  void set_rules(RuleId id, const std::vector<std::shared_ptr<const Rule>>& rules);
  void expect_slow(bool entering);
  std::uint64_t suppressed() const;

  // Open work that is late, whatever the cooldowns say.
  std::optional<Incident> overdue();
  // Work is late in another process of the job. Its cause may be here, so this suspends the
  // budget until join().
  void note_peer_breach();
  // Another process's trouble is being dumped here too, so what was slow only because of it is
  // no new incident. Returns any incident in hand, which becomes part of that dump.
  std::optional<Incident> join(Interval trouble);

  // A collective has timed out or lost a peer. Returns the dump of that failure, which the calls
  // that fail with it share.
  DumpResult report_timeout(const Activity& call, std::string_view error);
  // Adds what the slowdown rule knows. Any thread may call it.
  void attach_pace(std::map<std::string, std::string>& attachments);
  // There is something new to watch.
  void poll_soon();

  // Takes a last poll and submits any incident in hand, without waiting for its time.
  void finish();

 private:
  void run();
  void stop_thread();
  void take_sample(Interval time);
  // These need `mutex_`.
  void observe();
  std::vector<Activity> read_open(Ticks time, bool with_progress);
  bool watches_collectives() const;
  CollectiveWatch::Status collective_status(Ticks time) const;
  DumpRequest request_for_collective(Incident incident);
  std::optional<DumpRequest> request_for_memory();
  void tell_writers();
  ShortestLimits limits() const;
  Ticks plan_next_poll(bool needs_detail);
  bool wants_stacks(Ticks time);
  std::optional<DumpRequest> take_request();

  Ring& ring_;
  Dumper& dumper_;
  Hooks hooks_;
  mutable std::mutex mutex_;
  Incidents incidents_;
  std::map<RuleId, std::vector<RuleId>> rules_by_set_;
  RuleId next_rule_ = 0;
  ProgressTracker progress_;
  CollectiveWatch collectives_;
  Learning learning_;
  MemoryWatch memory_;
  Ticks memory_due_ = 0;
  DumpResult timeout_dump_;
  std::set<std::string> failed_groups_;  // since the last group was made
  std::uint64_t groups_made_ = 0;
  Ticks failed_at_ = -kNever;
  Ticks next_poll_ = kNever;  // a poll that is much later was held up with the whole process
  Ticks last_poll_ = 0;
  Ticks stacks_taken_at_ = -kNever;
  Ticks joined_at_ = -kNever;
  Ticks detail_until_ = -kNever;  // for a dump that is to come, here or in a peer
  // These three are of the last poll.
  Ticks next_breach_ = kNever;
  bool suspects_trouble_ = false;
  bool has_crowd_of_notices_ = false;

  std::atomic<bool> stopping_{false};
  BackgroundThread thread_;
};

}  // namespace contprof
