#include "dump/kept_collectives.h"

#include <algorithm>
#include <cstring>

#include "recorder/ring/collective.h"
#include "recorder/ring/open_reader.h"
#include "recorder/ring/padded_text.h"

namespace contprof {
namespace {

// A ring that another process wrote may hold anything.
bool lies_within(const KeptCollective& call, Ticks until) {
  return call.start >= 0 && call.start <= call.end && call.end <= until;
}

}  // namespace

Ticks start_of_trouble(const RingView& view, Ticks began, Ticks until) {
  const GroupTable table(view);
  if (table.totals().groups.load() == 0) return began;
  Ticks earliest = began;
  for (const Activity& range : read_open_ranges(view, began, until)) {
    if (range.category == Category::kCollective && range.start >= 0) {
      earliest = std::min(earliest, range.start);
    }
  }
  for (const GroupCopy& group : table.read()) {
    for (const KeptCollective& call : group.collectives) {
      if (call.outcome == Outcome::kFailed && lies_within(call, until) &&
          call.end >= began - view.header().window) {
        earliest = std::min(earliest, call.start);
      }
    }
  }
  return earliest;
}

KeptCollectives::KeptCollectives(const RingView& view, const Snapshot& snapshot, Ticks until)
    : clock_(snapshot.clock()), groups_(GroupTable(view).read()) {
  std::set<Key> open;
  snapshot.read_open([&open](const Event& event) {
    if (event.category == Category::kCollective) {
      open.emplace(event.start_ns, event.tid, event.number);
    }
  });
  for (const GroupCopy& group : groups_) {
    for (const KeptCollective& call : group.collectives) {
      if (!lies_within(call, until)) continue;
      const Key key(clock_.ns(call.start), call.tid, call.sequence);
      if (!open.contains(key) && keys_.insert(key).second) kept_.push_back({&group, &call});
    }
  }
  std::ranges::sort(kept_, {}, [](const Kept& kept) { return kept.call->end; });
}

std::map<std::string, std::vector<std::uint32_t>> KeptCollectives::groups() const {
  std::map<std::string, std::vector<std::uint32_t>> members;
  for (const GroupCopy& group : groups_) {
    if (!group.ranks.empty()) members[group.name] = group.ranks;
  }
  return members;
}

void KeptCollectives::read(const Snapshot::Visitor& visit) const {
  for (const auto& [group, call] : kept_) {
    ArgsBuilder args;
    add_collective_args(args,
                        {group->name,
                         {},
                         unpadded(call->backend),
                         call->sequence,
                         call->bytes,
                         unpadded(call->dtype),
                         call->peer,
                         group->counted_from},
                        call->outcome);
    visit({Category::kCollective,
           static_cast<Flags>(kOverlapping | (call->outcome == Outcome::kFailed ? kFailed : 0)),
           call->tid,
           clock_.ns(call->start),
           clock_.ns(call->end),
           call->sequence,
           unpadded(call->kind),
           args.bytes(),
           {}});
  }
}

}  // namespace contprof
