#include "triggers/job/peers.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/log.h"
#include "base/process.h"
#include "dump/foreign_ring.h"
#include "recorder/ring/ring_search.h"
#include "recorder/ring/snapshot.h"

namespace contprof {
namespace {

constexpr Ticks kLongestWaitForTurn = ticks_from_ms(300);
constexpr Ticks kTimeToAnswer = ticks_from_ms(1500);

}  // namespace

Mailbox<PeerDumpRequest>* post_dump_request(ControlBlock& control_block,
                                            const PeerDumpRequest& incident) {
  auto& mailbox = control_block.dump_requests[control_block.dump_requests_sent.fetch_add(1) %
                                              control_block.dump_requests.size()];
  const bool is_posted = mailbox.post(incident);
  control_block.ring_doorbell();
  return is_posted ? &mailbox : nullptr;
}

Peers::Peers(Ring& ring, const std::string& ring_folder, const std::vector<std::string>& nameless) {
  const ControlBlock& mine = ring.view().control_block();
  try {
    // Our own is opened again, since turns are held by descriptor.
    const pid_t holder = ring.segment().path().empty() ? getpid() : 0;
    for (auto& found : find_rings({ring_folder, std::string(kSharedMemory)}, holder).rings) {
      if (found->control_block().ring_id == mine.ring_id) {
        own_ = std::move(found);
      } else if (found->is_mine() && found->control_block().job.str() == mine.job.str() &&
                 found->visible_pid() != getpid()) {
        others_.push_back(std::move(found));
      }
    }
    for (const std::string& path : nameless) {
      if (FileDescriptor file = above_standard(open(path.c_str(), O_RDWR | O_CLOEXEC)))
        others_.push_back(std::make_unique<RingFile>(std::move(file), "", 0));
    }
    if (others_.empty()) own_.reset();
  } catch (const std::exception& error) {
    say_once(std::string("the job's other processes may be missing from dumps: ") + error.what());
  }
}

bool Peers::has_open_range_from(Period time) const {
  const auto has_one = [time](const std::unique_ptr<RingFile>& ring) {
    const Ticks begin = to_ring_time(ring->header(), time.begin_ns);
    const Ticks end = to_ring_time(ring->header(), time.end_ns);
    return std::ranges::any_of(read_open_ranges(ring->view(), end, end),
                               [begin](const Activity& range) { return range.start >= begin; });
  };
  return (own_ != nullptr && has_one(own_)) || std::ranges::any_of(others_, has_one);
}

void Peers::ask_for_stacks() {
  for (const auto& peer : others_) {
    peer->control_block().captures_asked.fetch_add(1);
    peer->control_block().ring_doorbell();
  }
}

void Peers::wait_for_turn() {
  // All agree on the living ring with the lowest id.
  RingFile* leader = own_.get();
  if (leader == nullptr) return;
  for (const auto& peer : others_) {
    if (peer->control_block().ring_id < leader->control_block().ring_id && peer->is_alive())
      leader = peer.get();
  }
  leader->take_turn(RingFile::Turn::kIncident, kLongestWaitForTurn);
}

void Peers::request_dumps(const PeerDumpRequest& incident) {
  incident_ = incident;
  incident_.from_other_host = 0;
  answers_due_ = now() + kTimeToAnswer;
  for (const auto& peer : others_) {
    const auto is_the_same = [&incident](const Mailbox<PeerDumpRequest>& mailbox) {
      return mailbox.peek().value_or(PeerDumpRequest{}).id == incident.id;
    };
    if (std::ranges::any_of(peer->control_block().dump_requests, is_the_same)) continue;
    asked_.push_back({peer.get(), post_dump_request(peer->control_block(), incident_)});
  }
  end_turn();
}

void Peers::request_only_dead(const PeerDumpRequest& incident) {
  incident_ = incident;
  for (const auto& peer : others_) {
    if (!peer->is_alive()) asked_.push_back({peer.get(), nullptr});
  }
}

void Peers::end_turn() {
  if (own_ != nullptr) own_->end_turns();
  for (const auto& peer : others_) peer->end_turns();
}

void Peers::dump_unresponsive(Archive& archive, bool is_of_death) {
  for (const auto& [ring, mailbox] : asked_) {
    while (mailbox != nullptr && mailbox->is_waiting(incident_.id) && ring->is_alive() &&
           now() < answers_due_) {
      usleep(2000);
    }
    if (mailbox == nullptr || mailbox->take(incident_.id))
      dump_from_outside(*ring, archive, is_of_death);
  }
}

void Peers::dump_from_outside(RingFile& ring, Archive& archive, bool is_of_death) const {
  const bool is_alive = ring.is_alive();
  const bool has_left = !is_alive && has_left_on_purpose(ring);
  // Of those that have stopped or called exec, only a helper can have had a part in slow work.
  if (has_left && (ring.control_block().is_helper.load() == 0 || incident_.trouble_ended_ns == 0))
    return;
  const auto is_recovered = [&ring] {
    return ring.name().empty() ? ring.control_block().recovery_attempts.exchange(1) != 0
                               : ring.is_removed();
  };
  if (!is_alive && (!ring.take_turn(RingFile::Turn::kRecovery, 0) || is_recovered())) return;
  ForeignRingSource recording(ring.view(), is_alive, incident_);
  if (has_left && recording.info().end_ns < incident_.trouble_began_ns) return;
  Trigger& trigger = recording.info().trigger;
  trigger.recovered &= !has_left;
  if (is_alive || has_left || !is_of_death) {
    const char state = process_status(ring.visible_pid()).value_or(ProcessStatus{}).state;
    trigger.stopped = is_alive;
    trigger.own_reason = !is_alive ? trigger.reason
                         : state == 'T' || state == 't'
                             ? "the process was stopped"
                             : "the process does not answer, and may be stopped";
    trigger.reason = incident_.cause.str() + "; here, " + trigger.own_reason;
    trigger.kind = TriggerKind::kPeer;
  }
  trigger.incident = id_text(incident_.id);
  if (!archive.store_for(ring.control_block(), recording, recording.info()).empty() && !is_alive)
    ring.remove();
}

}  // namespace contprof
