// A thread's time, divided among causes. Each instant is entered once.
#pragma once

#include <array>
#include <map>
#include <tuple>

#include "fr_dump/analysis/explain/slow_span/scene.h"
#include "fr_dump/analysis/explain/slow_span/survey.h"

namespace contprof::causes {

enum class Cause : std::uint8_t {
  kGc,
  kGil,
  kBlocked,
  kPython,
  kOp,
  kCompile,
  kCpuStarved,
  kDataLoader,
  kEventLoop,
  kQueue,
  kGpu,
  kGpuSync,
  kCollective,
  kUnknown,
};
inline constexpr std::array<std::string_view, 14> kCauseNames{
    "gc",          "gil",        "blocked", "python", "op",       "compile",    "cpu_starved",
    "data_loader", "event_loop", "queue",   "gpu",    "gpu_sync", "collective", "unknown"};

struct Blame {
  Cause cause = Cause::kUnknown;
  const Stack* at = nullptr;   // the culprit
  std::uint32_t tid = 0;       // the culprit's thread, if it is another
  const Stack* via = nullptr;  // where the thread waited for that culprit
  const Label* label = nullptr;
  bool is_await = false;
  bool is_stop = false;  // no thread of the process ran

  auto key() const { return std::tie(cause, at, tid, via, label, is_await, is_stop); }
  bool operator<(const Blame& other) const { return key() < other.key(); }
};

struct Account {
  double ms = 0;
  Times times;
  std::size_t order = 0;  // of opening, which unlike addresses is the same in every run
};

using Ledger = std::map<Blame, Account>;

// Adds the time of `range`, as its thread or its task spent it, times `weight`.
void enter(const Scene& scene, const Range& range, double weight, Ledger& ledger);

}  // namespace contprof::causes
