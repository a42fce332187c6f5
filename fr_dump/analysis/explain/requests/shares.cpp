#include "fr_dump/analysis/explain/requests/shares.h"

namespace contprof::explain {
namespace {

using Reason = Share::Reason;

// Less than this between two steps is the engine's own bookkeeping.
constexpr std::int64_t kLongestTurnaroundNs = 10 * kMsNs;

class LifeDivider {
 public:
  explicit LifeDivider(const ServedTime& served) : served_(served), engine_(served.engine) {}

  std::vector<Share> divide() {
    for (const LifePart& part : served_.life) {
      const Phase phase = part.phase;
      if (phase != Phase::kSent && (phase < Phase::kQueued || phase > Phase::kRecompute)) {
        add({Reason::kPhase, index_of(phase), ""}, part.time, 1, nullptr).phase = phase;
        continue;
      }
      engine_.steps.split(
          part.time, [&](Period time, const EngineStep& step) { in_step(time, phase, step); },
          [&](Period time) { between_steps(time, phase); });
    }
    std::vector<Share> result;
    for (auto& [key, share] : shares_) {
      share.times.normalize();
      result.push_back(std::move(share));
    }
    return result;
  }

 private:
  using Key = std::tuple<Reason, std::size_t, std::string_view>;

  Share& add(const Key& key, Period time, double part, const EngineStep* step) {
    Share& share = shares_[key];
    share.reason = std::get<Reason>(key);
    share.ms += part * time.ms();
    share.times.add(time);
    if (step == nullptr) return share;
    if (std::exchange(last_steps_[key], step->awaited) != step->awaited) ++share.step_count;
    const auto merit = [&](const EngineStep& one) {
      const double waiting =
          share.reason == Reason::kQueued ? engine_.batch(one.launched).waiting : 0;
      return std::pair(waiting, one.time.ns());
    };
    if (share.step == nullptr || merit(*step) > merit(*share.step)) share.step = step;
    return share;
  }

  void between_steps(Period time, Phase phase) {
    const auto next = engine_.steps.after(time.begin_ns);
    if (time.ns() < kLongestTurnaroundNs && next != engine_.steps.items.end())
      return for_batch(time, 1, phase, *next);
    if (has_all_steps(time)) {
      add({Reason::kBetweenSteps, 0, ""}, time, 1, nullptr);
    } else if (phase == Phase::kQueued || phase == Phase::kPreempted) {
      add({phase == Phase::kQueued ? Reason::kQueued : Reason::kPreempted, 0, ""}, time, 1,
          nullptr);
    } else {
      add({Reason::kPhase, index_of(Phase::kUnknown), ""}, time, 1, nullptr).phase =
          Phase::kUnknown;
    }
  }

  // The short steps of a busy engine are in the detail lane, which may not reach back so far.
  bool has_all_steps(Period time) const {
    const Recording& process = *engine_.process;
    return process.info().coverage.names_moved_to_detail == 0 ||
           process.coverage().has_detail_for(time.shifted(served_.log.shifts.at(&process)));
  }

  // A step that is slow holds up every request, whatever else that one waits for.
  void in_step(Period time, Phase phase, const EngineStep& step) {
    const double slow_part = served_.judge.excess_ms(step) / step.time.ms();
    if (slow_part > 0) {
      const Finding* cause = served_.judge.cause_of(step);
      add({Reason::kSlowStep, 0, cause != nullptr ? std::string_view(cause->summary) : ""}, time,
          slow_part, &step);
    }
    for_batch(time, 1 - slow_part, phase, step);
  }

  void for_batch(Period time, double part, Phase phase, const EngineStep& step) {
    const Batch& batch = engine_.batch(step.awaited);
    const Limit limit = engine_.batch(step.launched != 0 ? step.launched : step.awaited).limit;
    const bool waits_for_room = phase == Phase::kQueued && limit != Limit::kNone &&
                                (limit != Limit::kTokens || batch.prefills == 0);
    if (phase == Phase::kPreempted || phase == Phase::kRecompute) {
      add({Reason::kPreempted, 0, ""}, time, part, &step);
    } else if (waits_for_room) {
      add({Reason::kQueued, index_of(limit), ""}, time, part, &step);
    } else if (batch.prefills == 0) {
      add({Reason::kDecoding, 0, ""}, time, part, &step);
    } else {
      for_prefills(time, part, phase, step);
    }
  }

  // A step's prompts share its time by their tokens. Only the longest is known by name.
  void for_prefills(Period time, double part, Phase phase, const EngineStep& step) {
    const Batch& batch = engine_.batch(step.awaited);
    const bool is_longest = served_.range.request.matches(batch.prefill_id);
    const bool is_among_rest = !is_longest && phase == Phase::kPrefill && batch.prefills > 1;
    if (!is_longest) {
      // The step would have taken a while without them.
      const double own_ms = step.time.ms() - served_.judge.excess_ms(step);
      const double usual = std::min(served_.judge.usual_decode_ms() / std::max(own_ms, 1e-6), 1.0);
      add({Reason::kDecoding, 0, ""}, time, part * usual, nullptr);
      part *= 1 - usual;
    }
    const double decodes = batch.size - batch.prefills;
    const double rest =
        batch.prefills > 1 ? std::max(batch.tokens - decodes - batch.prefill_length, 0.0) : 0;
    const auto add_prompts = [&](bool is_own, std::string_view id, double tokens) {
      const Key key{is_own ? Reason::kOwnPrefill : Reason::kOthersPrefill, 0, id};
      const bool is_new_step = last_steps_[key] != step.awaited;
      Share& share =
          add(key, time, part * tokens / std::max(rest + batch.prefill_length, 1.0), &step);
      share.tokens += is_new_step ? tokens : 0;
      share.is_shared = id.empty();
    };
    const bool is_worth_naming = is_longest || step.time.ms() > served_.range.time.ms() / 20;
    add_prompts(is_longest, is_worth_naming ? std::string_view(batch.prefill_id) : "",
                batch.prefill_length);
    if (rest > 0) add_prompts(is_among_rest, "", rest);
  }

  const ServedTime& served_;
  const EngineLog& engine_;
  std::map<Key, Share> shares_;
  std::map<Key, std::int64_t> last_steps_;
};

}  // namespace

std::vector<Share> divide_life(const ServedTime& served) { return LifeDivider(served).divide(); }

}  // namespace contprof::explain
