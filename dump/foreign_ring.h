// A ForeignRingSource reads a ring as an event stream, with no help from its process.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dump/ring_source.h"
#include "recorder/ring/ring_file.h"

namespace contprof {

class ForeignRingSource final : public EventSource {
 public:
  // Covers the incident's time range. Without one, or if the process is dead, it covers all up
  // to the last event, from a window before the oldest work that is open.
  ForeignRingSource(const RingView& view, bool is_alive,
                    const std::optional<PeerDumpRequest>& incident);

  // The trigger is that of a crash if the process is dead. Otherwise only its time is set.
  RecordingInfo& info() { return ring_.info(); }
  // Adds an event that the ring lacks. What it refers to must outlive this.
  void add(const Event& event) { added_.push_back(event); }
  void read(EventSink& sink) override;

 private:
  struct TimeRange {
    Ticks trouble_began;
    Ticks until;
  };
  static TimeRange range_for(const RingView& view, bool is_alive,
                             const std::optional<PeerDumpRequest>& incident);
  ForeignRingSource(const RingView& view, TimeRange range);

  RingSource ring_;
  std::vector<Event> added_;
};

// The signal that killed the ring's process, if it is known.
std::optional<FatalSignal> fatal_signal(const ControlBlock& control_block);
// "SIGSEGV in thread MainThread"
std::string describe_fatal_signal(const FatalSignal& fatal, const RingView& view);
// Whether it has stopped recording, exited or called exec, with no dump due.
bool has_left_on_purpose(const RingFile& dead);
// A time range that ends now, and holds the lead-up to the oldest work that is open in any of them.
PeerDumpRequest range_of_trouble(const RingFiles& rings);
// The same instant on the clock of a ring of this machine.
Ticks to_ring_time(const Header& header, std::int64_t wall_ns);

}  // namespace contprof
