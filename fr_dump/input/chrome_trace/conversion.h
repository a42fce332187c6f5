// A Conversion takes one trace's events from the order of its file to that of the event stream:
//
//   JSON → records → (B and E by time → pairs) → by start → nesting, collectives, memory → by end
//
// Nothing is placed before the JSON has ended, since its last line can change what all of it means.
#pragma once

#include <memory>
#include <vector>

#include "fr_dump/input/chrome_trace/event_mapper.h"
#include "fr_dump/input/chrome_trace/imported_trace.h"
#include "fr_dump/input/chrome_trace/trace_facts.h"

namespace contprof::chrome_trace {

class Conversion final : public TraceVisitor {
 public:
  explicit Conversion(const Limits& limits);

  bool event(const RawEvent& event) override { return mapper_.add(event); }
  void field(std::string_view key, const Value& value) override { facts_.add(key, value); }

  Tally& tally() { return tally_; }
  // The first has the losses and warnings of the whole trace. None, if no event is usable.
  std::vector<ImportedProcess> finish(const std::shared_ptr<ImportedEvents>& store);

 private:
  std::int64_t choose_shift(std::vector<std::string>& warnings) const;
  void describe(TrackTable::Layout& layout) const;
  void sweep(const TrackTable::Layout& layout, std::int64_t shift_ns, StackTable& stacks,
             Sorter<ByEnd>& by_end);
  void settle(RecordingInfo& info, Period time) const;

  Limits limits_;
  TraceFacts facts_;
  TrackTable tracks_;
  Tally tally_;
  Sorter<ByTimeOfEdge> edges_;
  Sorter<ByStart> by_start_;
  EventMapper mapper_;
};

}  // namespace contprof::chrome_trace
