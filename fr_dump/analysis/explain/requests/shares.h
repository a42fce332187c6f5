// A Share is the part of a request's time that has one reason.
#pragma once

#include "fr_dump/analysis/explain/requests/life.h"
#include "fr_dump/analysis/explain/requests/steps.h"

namespace contprof::explain {

struct Share {
  enum class Reason : std::uint8_t {
    // These two are what any request takes.
    kDecoding,
    kOwnPrefill,
    kOthersPrefill,
    kQueued,
    kPreempted,
    kSlowStep,
    kBetweenSteps,
    kPhase,  // one that does not depend on the engine's steps
  };

  Reason reason = Reason::kPhase;
  Phase phase = Phase::kSent;
  double ms = 0;
  IntervalSet times;
  std::size_t step_count = 0;
  double tokens = 0;                 // of a prefill
  bool is_shared = false;            // that is not of one known prompt
  const EngineStep* step = nullptr;  // the one that tells most

  bool is_ordinary() const { return reason <= Reason::kOwnPrefill; }
};

// ServedTime is all that the findings about a range are made from.
struct ServedTime {
  std::span<Recording> processes;
  Recording& process;
  const ServedRange& range;
  const ServerLog& log;
  const EngineLog& engine;
  const StepJudge& judge;
  const RequestLife& life;
};

// They add up to the range's time.
std::vector<Share> divide_life(const ServedTime& served);
Finding finding_for(const ServedTime& served, const Share& share);

}  // namespace contprof::explain
