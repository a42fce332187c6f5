// A LiveHeap samples for as long as it lives, and sums the live samples by stack. It sets the
// interval between samples, so that they take bounded room and time.
#pragma once

#include <map>
#include <random>

#include "recorder/memory/readings.h"
#include "recorder/sources/heap/malloc_hooks.h"
#include "recorder/sources/heap/samples.h"

namespace contprof::heap {

class LiveHeap {
 public:
  // Throws std::bad_alloc. With no reader there are no stacks.
  LiveHeap(InterpreterReader* reader, const MallocHooks& hooks);
  LiveHeap(const LiveHeap&) = delete;
  LiveHeap& operator=(const LiveHeap&) = delete;
  ~LiveHeap() { end_sampling(); }

  void update(std::string lacks);
  memory::HeapProfile profile() const;
  Ticks age() const { return (totals_.end_ns - totals_.begin_ns) / kTickNs; }

 private:
  struct Site {
    PythonStack stack;
    std::string library;
    double bytes = 0;
    double low = 0;  // in the present period
    std::vector<std::int64_t> lows;
  };
  struct Known {
    std::uint64_t serial = 0;
    double bytes = 0;
    Site* site = nullptr;
  };

  Site& site_of(const Sample& sample);
  void read_samples();
  void thin_out();
  void end_period();

  InterpreterReader* reader_;
  const MallocHooks& hooks_;
  std::map<std::string, Site> sites_;
  std::vector<Known> known_{kSlots};
  memory::HeapProfile totals_;  // without sites
  std::size_t periods_ = 0;
  std::int64_t arenas_at_first_;
  double affordable_interval_ = 0;
  std::minstd_rand random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): any sequence will do
};

}  // namespace contprof::heap
