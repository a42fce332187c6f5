// A StepJudge tells a step that is long for a reason from one that is slow, and looks into the
// latter.
#pragma once

#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/analysis/explain/requests/server_log.h"

namespace contprof::explain {

// What a thread mostly did in these times, which are on its own clock, and what that rests on.
std::optional<Finding> main_finding(std::span<Recording> processes, Recording& process,
                                    std::uint32_t tid, const IntervalSet& times);

class StepJudge {
 public:
  // It looks into the few longest steps that meet `time`.
  StepJudge(std::span<Recording> processes, const ServerLog& log, const EngineLog& engine,
            Period time);

  // The median of those that only decode. 0 if there are none.
  double usual_decode_ms() const { return usual_decode_ms_; }
  std::size_t decode_count() const { return decode_count_; }
  // How much of its time is beyond what its batch calls for.
  double excess_ms(const EngineStep& step) const;
  // Null unless it was looked into, or all the slow steps that were have one cause.
  const Finding* cause_of(const EngineStep& step) const;

 private:
  using Likeness = std::tuple<bool, bool, long>;
  struct StepCause {
    Finding finding;
    bool is_model_work = false;
  };

  Likeness likeness_of(const EngineStep& step) const;
  std::optional<double> usual_for(const EngineStep& step) const;
  std::optional<StepCause> look_into(const EngineStep& step) const;
  std::optional<StepCause> look_into(Recording& process, const EngineStep& step) const;

  std::span<Recording> processes_;
  const ServerLog& log_;
  const EngineLog& engine_;
  std::map<Likeness, double> usual_ms_;
  double usual_decode_ms_ = 0;
  std::size_t decode_count_ = 0;
  std::map<const EngineStep*, Finding> causes_;
  const Finding* common_cause_ = nullptr;
};

}  // namespace contprof::explain
