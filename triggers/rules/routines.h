// Routines learns which slowness is part of a job's routine, and notes that in the ranges that
// rules are about to judge. It has no thread, lock or clock of its own.
#pragma once

#include <functional>
#include <map>

#include "triggers/rules/exempt_intervals.h"
#include "triggers/rules/rule.h"

namespace contprof {

// A Pause is what a thread did while its step was slow or quiet. The shares are of that time.
struct Pause {
  std::map<std::size_t, double> shares;  // by a hash of the user's outermost lines
  double routine_share = 0;              // in evaluating or saving
  double working_share = 0;              // on a CPU, or writing a file
  bool begins_epoch = false;
  Ticks waited = 0;  // for other ranks, which judge themselves, or for the garbage collector
};

class Routines {
 public:
  using ReadPause = std::function<Pause(std::uint32_t tid, Interval time)>;

  struct Status {
    Ticks time = 0;
    bool has_steps = false;  // or is a helper of a process that may have
    bool learns_stall_limits = false;
    bool a_rank_is_slow = false;
  };

  explicit Routines(ReadPause read_pause) : read_pause_(std::move(read_pause)) {}

  void note_open(const Status& status, const ExemptIntervals& exempt, std::vector<Activity>& open);
  void note_ended(const Status& status, const ExemptIntervals& exempt,
                  std::vector<Activity>& ended);

  Ticks compiled_until() const { return compiled_until_; }
  // Whether this rank is in a long phase or compilation, for which the others may have to wait.
  bool keeps_ranks_waiting() const { return keeps_ranks_waiting_; }

  static bool is_part(Category category, bool is_request, bool has_steps);

 private:
  // A Record is of one kind of pause.
  struct Record {
    Ticks longest = 0;
    std::uint64_t count = 0;

    Ticks limit() const;
    void add(Ticks length);
  };
  struct KnownPause {
    std::map<std::size_t, double> shares;
    Record record;
    Ticks seen_at = 0;
  };
  struct Quiet {
    std::string name;
    Ticks since = 0;
    Ticks length = 0;
    bool is_read = false;
    bool is_at_routine_work = false;
  };

  void note_common(const Status& status, Activity& range) const;
  void note_pause(Activity& step, Ticks length);
  Ticks quiet_limit_of(const Activity& range, Quiet& quiet, bool waits_for_ranks);
  static Record& record_of(std::map<std::string, Record>& records, const std::string& name);

  ReadPause read_pause_;
  std::vector<KnownPause> pauses_;
  std::map<std::string, Record> phases_;
  std::map<std::string, Record> quiets_;  // that ended well, by the name of the range
  std::map<RangeKey, Quiet> quiet_now_;
  Ticks compiled_until_ = -kNever;
  Ticks excused_until_ = -kNever;  // by that, or by another rank's routine work
  bool keeps_ranks_waiting_ = false;
};

}  // namespace contprof
