// The control block is the part of a ring that is about its process: who that is, how it ended, and
// the requests that other processes leave for it. This is the only part that others write.
//
// A sender posts a request in a mailbox and rings the doorbell. The owner's thread takes it. If the
// owner is stopped or dead, the sender withdraws it. One compare-and-swap decides who had it, so a
// request is acted on exactly once, and never after its sender has given up.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "recorder/ring/layout.h"

namespace contprof {

template <std::size_t capacity>
struct FixedText {
  std::uint64_t size;
  std::array<char, capacity> bytes;

  static FixedText of(std::string_view text) {
    FixedText fixed{};
    fixed.size = cut_utf8(text, capacity).copy(fixed.bytes.data(), capacity);
    return fixed;
  }
  bool operator==(const FixedText&) const = default;
  std::string str() const { return {bytes.data(), std::min<std::size_t>(size, capacity)}; }
};

// T has an `id` that is not 0.
template <typename T>
class Mailbox {
 public:
  bool post(const T& content) {
    if (!content_.try_store(content)) return false;
    waiting_.store(content.id, std::memory_order_release);
    return true;
  }
  // The latest, whether or not it has been taken.
  std::optional<T> peek() const { return content_.try_load(); }
  bool is_waiting(std::uint64_t id) const { return waiting_.load() == id; }
  // True for the one who gets it, be that the owner or the sender.
  bool take(std::uint64_t id) { return id != 0 && waiting_.compare_exchange_strong(id, 0); }

 private:
  Published<T> content_;
  std::atomic<std::uint64_t> waiting_;
};

// Asks for a dump, as part of another process's incident. Times are on the wall clock.
struct PeerDumpRequest {
  std::uint64_t id;  // the incident's
  std::int64_t trouble_began_ns;
  std::int64_t trouble_ended_ns;  // 0 unless a rule fired
  std::int64_t fired_ns;
  std::int64_t until_ns;
  std::uint64_t
      from_other_host;  // it came through the job's store, so this host's peers may lack it
  FixedText<24> kind;
  FixedText<512> cause;
};

// From `contprof ctl`: words that each end in a zero byte.
struct Command {
  std::uint64_t id;
  FixedText<2048> words;
};
struct Reply {
  std::uint64_t id;  // the command's
  std::uint64_t refused;
  FixedText<3072> text;
};

// Other ends that a process notes in place of a signal.
inline constexpr std::int32_t kEndedByException = -1;
inline constexpr std::int32_t kEndedByExec = -2;
inline constexpr std::int32_t kEndedCleanly = -3;  // and nothing is left to save
inline constexpr std::int32_t kEndedBeforeDump = -4;

struct FatalSignal {
  std::int32_t signal;  // 0 once a handler of the program's has dealt with it
  std::uint32_t tid;
  Ticks time;
};

// SignalDetail is what the kernel said of the last fatal signal.
struct SignalDetail {
  std::int32_t signal;
  std::int32_t sender;  // 0 for a fault
  std::uint64_t address;
};

struct Placing {
  std::uint32_t rank;
  std::uint32_t world_size;
};
struct ClockOffset {
  std::int64_t offset_ns;
  std::int64_t error_ns;

  bool operator==(const ClockOffset&) const = default;
};

// Where a process's dumps go, for whoever finds its ring after its death.
struct Destination {
  FixedText<2048> folder;
  std::uint64_t mode;
  // A hash, or 0 for none. Whoever can write a ring must not get to run code.
  std::uint64_t on_dump;

  bool operator==(const Destination&) const = default;
};

// An IncidentNotice tells a process that an incident of its job has been explained.
struct IncidentNotice {
  std::uint64_t id;
  std::uint32_t to_report;  // in its log, its metrics and its traces
  std::uint32_t to_call;    // its on_incident
  FixedText<24> cause;
  FixedText<768> line;
  FixedText<2176> path;
};

// These bits say what a process does with an IncidentNotice. The highest is the one to report it.
inline constexpr std::uint32_t kHasOnIncident = 1;
inline constexpr std::uint32_t kHasMetrics = 2;
inline constexpr std::uint32_t kServesRequests = 4;

// A Role is a process's part in an inference server.
struct Role {
  FixedText<16> engine;
  FixedText<32> name;
};

inline constexpr std::size_t kLabelsBytes = 512;

struct ControlBlock {
  // Fixed before the ring's magic.
  std::uint64_t ring_id;
  std::uint64_t pid_namespace;
  std::uint64_t process_started_at;
  FixedText<120> job;

  // Written by the owner.
  Published<FixedText<2048>> sources;  // a name, then a status, each ending in a zero byte
  Published<FatalSignal> fatal;
  Published<Placing> placing;  // in a distributed job
  Published<ClockOffset> clock_offset;
  std::atomic<Ticks> ranks_slow_until;  // some rank is inside expect_slow()
  std::atomic<Ticks> paused_at;         // 0 while recording

  // Written by others.
  std::atomic<std::uint32_t> doorbell;
  std::atomic<std::uint32_t> recovery_attempts;
  std::atomic<std::uint32_t> captures_asked;  // for stacks, since a peer is in trouble now
  std::atomic<std::uint32_t> dump_requests_sent;
  std::array<Mailbox<PeerDumpRequest>, 8> dump_requests;
  Mailbox<Command> command;
  Published<Reply> reply;
  Published<Destination> destination;

  // Written by the owner, for those who watch it.
  std::atomic<std::uint32_t> is_helper;
  std::atomic<std::int32_t> exit_status;
  Published<SignalDetail> signal_detail;
  // Written by others: the pids of processes that have just started, and are to be watched.
  std::atomic<std::uint32_t> newcomers_announced;
  std::array<std::atomic<std::int32_t>, 64> newcomers;
  Mailbox<IncidentNotice> incident_notice;

  // Written by the owner.
  Published<Role> role;
  Published<FixedText<kLabelsBytes>> labels;  // a name, then a value, each ending in a zero byte
  std::atomic<std::uint32_t> incident_interest;
  std::atomic<std::uint32_t> dumps_due;      // its own, and those that it writes for others
  std::atomic<std::uint32_t> engine_paused;  // on purpose, so the job's waits break no rule
  std::atomic<std::uint32_t> engine_steps;
  std::atomic<Ticks> peer_stepped_at;  // when a peer's engine_steps was last seen to change

  // Written by others: how long a peer's late work has been open, which may be waiting for this.
  std::atomic<Ticks> peer_is_late_by;
  std::atomic<std::uint32_t> peer_was_late_at_ms;  // on the monotonic clock

  void ring_doorbell();
  // Returns once the doorbell differs from `seen`, or after `patience`.
  void wait_for_doorbell(std::uint32_t seen, Ticks patience);

  void set_sources(const std::map<std::string, std::string>& statuses);
  std::map<std::string, std::string> read_sources() const;
  void set_destination(const Destination& place);
};
static_assert(sizeof(ControlBlock) <= kControlBlockBytes);

// Never 0.
std::uint64_t random_id();
std::string id_text(std::uint64_t id);

// To and from words that each end in a zero byte.
std::string join_words(std::span<const std::string> words);
std::vector<std::string> split_words(std::string_view text);

}  // namespace contprof
