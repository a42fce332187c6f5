// A RankDigest is what one rank knows that bears on a distributed hang. It comes from a dump, from
// a log line or from torch's flight recorder.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "dump/events.h"

namespace contprof {

struct CodeLine {
  std::string function;
  std::string file;
  std::uint32_t line = 0;

  auto operator<=>(const CodeLine&) const = default;  // NOLINT(modernize-use-nullptr)
};

// Where a thread was last seen.
struct StuckFrame {
  std::string thread;
  CodeLine at;                     // the user's own line, if the stack has one
  std::optional<CodeLine> inside;  // the innermost frame, if that is another
  double ms = 0;
  bool is_moving = false;  // it has stayed in the function, but not on the line
  bool holds_gil = false;
};

struct LineShare {
  CodeLine at;
  double share = 0;  // of the recent time
};

// What all ranks have to agree on.
struct Signature {
  std::string kind;  // empty if all that is known of the call is its number
  std::uint64_t bytes = 0;
  std::string dtype;

  auto operator<=>(const Signature&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct CollectiveRecord {
  // kUnseen: it was entered, and nothing told of its end.
  enum class State : std::uint8_t { kDone, kOpen, kFailed, kUnseen };
  static constexpr std::array<std::string_view, 4> kStateNames{"done", "open", "failed", "unseen"};

  std::uint64_t sequence = 0;
  Signature what;
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  State state = State::kDone;

  bool is_unfinished() const { return state == State::kOpen || state == State::kFailed; }
  double ms() const { return to_ms(end_ns - start_ns); }
};

// Ranks as arithmetic runs, which keeps a group of thousands short.
struct RankRun {
  std::uint32_t first = 0;
  std::uint32_t count = 1;
  std::uint32_t step = 1;

  auto operator<=>(const RankRun&) const = default;  // NOLINT(modernize-use-nullptr)
};
inline constexpr std::uint32_t kMostRanks = 1 << 20;
std::vector<RankRun> as_runs(std::vector<std::uint32_t> ranks);
std::vector<std::uint32_t> ranks_in(std::span<const RankRun> runs);

// Calls that are numbered together: a group's collectives, or its sends to or receives from a peer.
struct Channel {
  enum class Way : std::uint8_t { kAll, kSend, kRecv };
  static constexpr std::array<std::string_view, 3> kWayNames{"all", "send", "recv"};
  static constexpr double kWaitUnitMs = 0.1;

  std::string group;
  Way way = Way::kAll;
  std::int64_t peer = -1;               // -1 in a receive from anyone
  std::uint64_t counted_from = 0;       // numbers compare only between ranks that agree on this
  std::vector<RankRun> members;         // none if unknown
  std::vector<CollectiveRecord> calls;  // a few, by sequence; always the last that was entered
  // How long each of the last finished calls took, less its overlap with the one before.
  std::vector<std::uint32_t> waits;
  std::uint64_t last_wait = 0;  // the sequence of waits.back()
  double pace_ms = 0;           // the usual time from one call to the next
  // Only torch's own dumps give these two.
  bool is_on_gpu = false;
  std::uint64_t finished = 0;  // the last call that is known to have, whether listed or not

  std::uint64_t entered() const { return calls.empty() ? 0 : calls.back().sequence; }
  const CollectiveRecord* find(std::uint64_t sequence) const;
  // The first call that is open, or that failed with no success since.
  const CollectiveRecord* pending() const;
  // The NCCL plugin's groups may repeat those of torch, whose names users know.
  bool is_from_plugin() const { return group.starts_with("nccl:"); }
};

// A call that the rank made the last time round its loop, and not this time.
struct Omission {
  std::string group;
  Signature what;
};

struct RankDigest {
  enum class Life : std::uint8_t { kAlive, kStopped, kCrashed, kKilled, kExited };
  static constexpr std::array<std::string_view, 5> kLifeNames{"alive", "stopped", "crashed",
                                                              "killed", "exited"};

  std::string incident;
  RankInfo place;
  std::string host;
  std::uint32_t pid = 0;
  TriggerKind trigger;
  std::string reason;
  bool has_raised = false;  // the trigger is an uncaught exception
  double limit_ms = 0;      // of the collective timeout, if that fired here
  std::int64_t end_ns = 0;
  Life life = Life::kAlive;
  std::optional<std::uint64_t> step;
  std::optional<StuckFrame> stuck;       // the thread that makes the collectives
  std::optional<StuckFrame> gil_holder;  // another thread, if it has long held the GIL
  std::vector<LineShare> busiest;
  std::vector<Omission> omitted;
  std::vector<Channel> channels;  // those that wait first, then the most recently used
  bool lacks_channels = false;
  // It is from torch's flight recorder, which knows no host or pid, and not when it was written.
  // Open calls then have no length, and `stuck` is where the first of them, or else the last call,
  // was made.
  bool is_from_torch = false;

  bool is_of_trace() const { return trigger == TriggerKind::kImport; }
  bool is_dead() const { return life >= Life::kCrashed; }
  const Channel* channel(std::string_view group, Channel::Way way, std::int64_t peer) const;
};

// Whether a process is one of several ranks.
inline bool is_distributed(const RecordingInfo& info) {
  return info.rank && info.rank->world_size != 1 && info.rank->rank < kMostRanks;
}
// All that a header tells.
RankDigest digest_of_header(const RecordingInfo& info);
// Whether no rank can finish a call of this kind before all have entered it.
bool needs_everyone(std::string_view kind);

}  // namespace contprof
