#pragma once

#include <string>

#include "recorder/ring/ring.h"
#include "recorder/ring/ring_file.h"
#include "triggers/storage/archive.h"

namespace contprof {

// Null if the letter could not be left.
Mailbox<PeerDumpRequest>* post_invitation(ControlBlock& control_block,
                                          const PeerDumpRequest& incident);

// The other processes of this job on this machine, as they are at construction. Each is reached
// through the control_block of its ring, with no signal and no socket.
class Peers {
 public:
  // None if they cannot be looked for: that must not cost this process its own dump.
  Peers(Ring& ring, const std::string& ring_folder);

  void ask_for_looks();
  // Of two processes that trigger at once, the second waits here, and then finds the first one's
  // invitation instead of sending its own. It gives up soon, as the first may be stopped.
  void wait_for_turn();
  // Both end the turn. Those who have this invitation already get no second one.
  void invite(const PeerDumpRequest& incident);
  void invite_nobody();
  // Writes the dumps of those invited that are dead, or do not answer.
  void stand_in_for_the_silent(Archive& archive);

 private:
  struct Invited {
    RingFile* ring;
    Mailbox<PeerDumpRequest>* letter;  // null if none could be left
  };

  void dump_from_outside(RingFile& ring, Archive& archive) const;

  RingFiles others_;
  std::unique_ptr<RingFile> own_;
  PeerDumpRequest incident_{};
  std::vector<Invited> invited_;
  Ticks answers_due_ = 0;
};

}  // namespace contprof
