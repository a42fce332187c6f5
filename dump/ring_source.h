#pragma once

#include "dump/events.h"
#include "dump/kept_collectives.h"
#include "recorder/ring/snapshot.h"

namespace contprof {

CoverageInfo coverage_of(const RingUsage& usage);
// The fields that say whose ring it is.
RecordingInfo identity_of(const RingView& view);

// A ring as an event stream, which can be read once.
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
