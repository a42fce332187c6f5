// The Dumper's thread writes one dump at a time, has the job's other processes do the same, and
// never needs the GIL.
#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/background.h"
#include "dump/events.h"
#include "recorder/ring/control_block.h"
#include "recorder/ring/ring.h"
#include "recorder/source.h"
#include "recorder/sources/native_stacks/stacks.h"
#include "triggers/memory_reserve.h"
#include "triggers/rules/incidents.h"
#include "triggers/storage/archive.h"

namespace contprof {

class Peers;
class PeerWatch;
class RankLink;

struct DumpParts {
  Ring& ring;
  std::string ring_folder;
  std::vector<Source*> sources;
  Archive& archive;
  native_stacks::NativeStackCapture& stack_capture;
  RankLink& ranks;
  PeerWatch& peer_watch;
};

struct DumpRequest {
  TriggerKind kind;
  std::string reason{};  // if there is an incident, its description is used, after this
  Ticks time = 0;
  std::optional<Incident> incident{};
  std::shared_ptr<EventSink> observer{};  // also gets the dump's events
  std::optional<PeerDumpRequest> peer_request{};
  std::uint32_t tid = 0;  // that crashed
  bool is_exception = false;
  std::uint64_t merged = 0;  // other requests that it stands for
  std::map<std::string, std::string> attachments{};

  // Another process has been killed, and could not ask for the dump itself.
  bool is_of_death() const { return kind == TriggerKind::kPeer && !peer_request; }
};

// The dump's path. Empty if there is none, and then stderr has said why.
using DumpResult = std::shared_future<std::string>;
DumpResult no_dump();
bool is_pending(const DumpResult& result);

class Dumper {
 public:
  explicit Dumper(DumpParts parts);

  // Otherwise only a collective's timeout and a slowdown are spread to the other hosts.
  void set_all_ranks(bool on) { all_ranks_.store(on); }
  // It is called before each dump, so that the dump knows of processes that have just ended.
  void set_check_of_peers(std::function<void()> check) { check_peers_ = std::move(check); }

  // It adds the rules' own attachments to a dump.
  using Attach = std::function<void(std::map<std::string, std::string>&)>;
  void set_attach(Attach attach) { attach_ = std::move(attach); }

  DumpResult submit(DumpRequest request);
  // Ready once all that has been submitted is done, the dumps of silent peers included.
  DumpResult barrier();
  bool is_idle() const { return unfinished_.load() == 0; }
  // Writes what has been submitted, then stops. See BackgroundThread::stop_by.
  bool finish_by(Ticks deadline);

 private:
  struct Job {
    std::optional<DumpRequest> request;  // nothing for a barrier
    std::promise<std::string> result;
  };
  struct Written {
    PeerDumpRequest incident;
    std::string path;
    bool is_own_crash;  // which began the incident
  };

  // Nothing if it is closed, or full and `request` is for a dump.
  std::optional<DumpResult> enqueue(std::optional<DumpRequest> request);
  void run();
  void carry_out(Job& job);
  std::string write(DumpRequest& request, std::optional<Peers>& peers);
  PeerDumpRequest own_incident(const DumpRequest& request, const Trigger& trigger,
                               Ticks until) const;
  std::optional<PeerDumpRequest> incident_to_join(const DumpRequest& request) const;
  std::optional<PeerDumpRequest> earlier_failure(const DumpRequest& request,
                                                 const Peers& peers) const;
  const Written* find_written(std::uint64_t incident) const;

  DumpParts parts_;
  std::function<void()> check_peers_;
  Attach attach_;
  std::atomic<bool> all_ranks_{false};
  std::deque<Written> written_;  // the latest few
  MemoryReserve reserve_;

  std::atomic<std::size_t> unfinished_{0};
  std::mutex mutex_;  // guards the two below
  // An empty vector holds no memory of the starting thread's, whose malloc may crash while locked.
  std::vector<Job> jobs_;
  std::atomic<bool> closed_{false};

  BackgroundThread thread_;
};

}  // namespace contprof
