// Peers are the other processes of this job on this machine, as they are at construction. Each is
// reached through the control block of its ring, with no signal and no socket.
#pragma once

#include <string>

#include "recorder/ring/ring.h"
#include "recorder/ring/ring_file.h"
#include "triggers/storage/archive.h"

namespace contprof {

// Returns null if the request could not be posted.
Mailbox<PeerDumpRequest>* post_dump_request(ControlBlock& control_block,
                                            const PeerDumpRequest& incident);

class Peers {
 public:
  // None if they cannot be looked for: that must not cost this process its own dump.
  // `nameless` are the paths of dead processes' rings that no search would find.
  Peers(Ring& ring, const std::string& ring_folder, const std::vector<std::string>& nameless = {});

  RingFiles take_rings() { return std::move(others_); }

  // Whether a range that began in this time on the wall clock is open, in any ring of the job.
  bool has_open_range_from(Period time) const;
  void ask_for_stacks();
  // Of two processes that trigger at once, the second waits here, and then finds the first one's
  // request instead of sending its own. It gives up soon, as the first may be stopped.
  void wait_for_turn();
  // Both end the turn. Those who have this request already get no second one.
  void request_dumps(const PeerDumpRequest& incident);
  void end_turn();
  // For an incident whose dumps have been asked for already.
  void request_only_dead(const PeerDumpRequest& incident);
  // Writes the dumps of those asked that are dead, or do not answer.
  // With `is_of_death`, a dead one's is the crash that the incident is about.
  void dump_unresponsive(Archive& archive, bool is_of_death);

 private:
  struct Asked {
    RingFile* ring;
    Mailbox<PeerDumpRequest>* mailbox;  // null if the request could not be posted
  };

  void dump_from_outside(RingFile& ring, Archive& archive, bool is_of_death) const;

  RingFiles others_;
  std::unique_ptr<RingFile> own_;
  PeerDumpRequest incident_{};
  std::vector<Asked> asked_;
  Ticks answers_due_ = 0;
};

}  // namespace contprof
