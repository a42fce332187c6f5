// A PeerWatch notices the end of the job's other processes on this machine. It keeps their rings
// open, so it can read the last state even of one whose ring has no name. A helper and its parent
// watch each other, and so do all processes that are not helpers.
#pragma once

#include <map>
#include <mutex>

#include "dump/memory_report.h"
#include "recorder/ring/ring.h"
#include "recorder/ring/ring_file.h"
#include "triggers/job/fork_meter.h"

namespace contprof {

class PeerWatch {
 public:
  PeerWatch(Ring& ring, std::string ring_folder)
      : ring_(ring), ring_folder_(std::move(ring_folder)) {}

  // These five are for one thread, which has the rings' descriptors.
  void announce();
  // It leaves a mark for each process that has ended. If one of them was killed, and is no
  // helper or the OOM killer's victim, it gives the reason for a dump. With `for_dump`, it also
  // notices one that is still exiting.
  std::optional<std::string> check(bool for_dump);
  // Notes whether another process's engine has made a step. True while an engine is paused.
  bool follow_engines();
  // Passes word of late work to and from the sampler. True if there is some in this process.
  bool share_lateness();
  void close();

  // Any thread can open by these paths the nameless rings of processes that have just ended.
  std::vector<std::string> ended_rings() const;
  // These are attachments, for the few largest that have been killed of late.
  std::map<std::string, std::string> memory_of_killed_helpers() const;

 private:
  struct Watched {
    std::unique_ptr<RingFile> ring;
    Ticks ended_at = 0;
    Ticks kept_until = 0;  // set once its end has been recorded
  };

  struct KilledHelper {
    std::uint32_t pid;
    Ticks kept_until;
    std::int64_t bytes;
    std::string report;
  };

  void keep_memory_of(const MemoryReport& helper);
  void measure_workers();
  bool add(std::unique_ptr<RingFile> ring);
  // False once there is nothing more to do for it.
  bool check_one(Watched& watched, bool for_dump, std::optional<std::string>& reason);

  Ring& ring_;
  std::string ring_folder_;
  std::vector<Watched> watched_;
  ForkMeter forks_;
  std::uint32_t engine_steps_ = 0;
  bool was_paused_ = false;   // this process's own engine
  mutable std::mutex mutex_;  // guards the two below
  std::vector<KilledHelper> killed_helpers_;
  std::vector<std::string> ended_rings_;
};

}  // namespace contprof
