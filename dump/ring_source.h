// A RingSource gives a ring as an event stream, which can be read once.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "dump/events.h"
#include "recorder/ring/group_table.h"
#include "recorder/ring/snapshot.h"

namespace contprof {

// A ring's groups and their last collectives, less those that a snapshot has as unfinished.
class KeptCollectives {
 public:
  KeptCollectives(const RingView& view, const Snapshot& snapshot, Ticks until);

  // Those whose members are known.
  std::map<std::string, std::vector<std::uint32_t>> groups() const;
  bool empty() const { return kept_.empty(); }
  // In the order in which they ended.
  void read(const Snapshot::Visitor& visit) const;
  // Whether read() gives this event of a lane too.
  bool has(const Event& event) const {
    return event.category == Category::kCollective &&
           keys_.contains({event.start_ns, event.tid, event.number});
  }

 private:
  using Key = std::tuple<std::int64_t, std::uint32_t, std::uint64_t>;
  struct Kept {
    const GroupCopy* group;
    const KeptCollective* call;
  };

  WallClock clock_;
  std::vector<GroupCopy> groups_;
  std::vector<Kept> kept_;
  std::set<Key> keys_;
};

CoverageInfo coverage_of(const RingUsage& usage);
// The fields that say whose ring it is.
RecordingInfo identity_of(const RingView& view);

class RingSource final : public EventSource {
 public:
  // Covers the window before `trouble_began`, and everything from then to `until`. The
  // trouble begins no later than a collective that is open, or has failed within the window.
  RingSource(const RingView& view, Ticks trouble_began, Ticks until);

  const WallClock& clock() const { return snapshot_.clock(); }
  // For the caller to add the trigger and the sources.
  RecordingInfo& info() { return info_; }
  void read(EventSink& sink) override;

 private:
  Snapshot snapshot_;
  KeptCollectives collectives_;  // after the snapshot, so that none falls between them
  RecordingInfo info_;
};

}  // namespace contprof
