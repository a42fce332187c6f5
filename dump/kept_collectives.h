#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "recorder/ring/group_table.h"
#include "recorder/ring/snapshot.h"

namespace contprof {

// `began`, or the start of an earlier collective that is open or has failed within the window.
Ticks start_of_trouble(const RingView& view, Ticks began, Ticks until);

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

}  // namespace contprof
