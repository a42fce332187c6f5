// What each GPU did with its time.
#pragma once

#include <map>
#include <vector>

#include "fr_dump/analysis/stats/sweep.h"

namespace contprof::views {

// From a device's first work to the end of its last, without the time that was not recorded.
// Work that runs side by side counts once.
struct DeviceTime {
  std::uint32_t device = 0;
  double busy_ms = 0;
  double idle_ms = 0;
  double compute_ms = 0;
  double communication_ms = 0;
  double memory_ms = 0;   // copies and memsets
  double overlap_ms = 0;  // of compute and communication
  double unrecorded_ms = 0;

  double span_ms() const { return busy_ms + idle_ms; }
};

class GpuTime {
 public:
  void sweep(const Piece& piece);
  std::vector<DeviceTime> finish();

 private:
  struct Device {
    Sweep sweep;
    DeviceTime time;
    bool has_worked = false;
    // These count only if more work follows.
    double idle_since_ms = 0;
    double unrecorded_since_ms = 0;

    bool is_blind() const;
    void note_work();
    void advance(std::int64_t ns);
  };

  Device blank_;  // knows the gaps, for a device that is yet to be seen
  std::map<std::uint32_t, Device> devices_;
};

}  // namespace contprof::views
