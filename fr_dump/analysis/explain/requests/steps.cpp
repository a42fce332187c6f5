#include "fr_dump/analysis/explain/requests/steps.h"

#include <fmt/core.h>

#include <cmath>

#include "fr_dump/analysis/explain/slow_span/waits.h"

namespace contprof::explain {
namespace {

constexpr std::size_t kMostStepsLookedInto = 4;
constexpr std::size_t kMostWorkersLookedInto = 8;

bool is_well_beyond(double ms, double usual_ms) { return ms > 2 * usual_ms + 10; }

// More tokens mean more of these. Ranks also wait in them for the one that is late.
bool runs_model(const Blame& blame) {
  constexpr std::array kCauses{Cause::kOp,         Cause::kGpu,        Cause::kGpuSync,
                               Cause::kCollective, Cause::kCpuStarved, Cause::kUnknown};
  return !blame.is_stop && std::ranges::count(kCauses, blame.cause) != 0;
}

}  // namespace

std::optional<Finding> main_finding(std::span<Recording> processes, Recording& process,
                                    std::uint32_t tid, const IntervalSet& times) {
  const bool with_detail = process.coverage().has_detail_for(times.hull());
  std::vector<Finding> findings = follow_waits(
      processes, process, analyse_thread(read_window(process, times, with_detail), tid, times));
  return findings.empty() ? std::nullopt : std::optional(std::move(findings.front()));
}

StepJudge::StepJudge(std::span<Recording> processes, const ServerLog& log, const EngineLog& engine,
                     Period time)
    : processes_(processes), log_(log), engine_(engine) {
  std::map<Likeness, std::vector<double>> alike;
  std::vector<double> decodes;
  std::vector<const EngineStep*> inside;
  for (const EngineStep& step : engine.steps.items) {
    const Batch& batch = engine.batch(step.awaited);
    const bool is_inside = step.time.within(time).ns() > 0;
    if (is_inside) inside.push_back(&step);
    if (step.is_unfinished) continue;
    if (batch.size > 0 && batch.prefills == 0) decodes.push_back(step.time.ms());
    if (!is_inside) alike[likeness_of(step)].push_back(step.time.ms());
  }
  decode_count_ = decodes.size();
  usual_decode_ms_ = quantile(decodes, 0.5);
  for (const auto& [likeness, ms] : alike) usual_ms_[likeness] = quantile(ms, 0.5);

  std::erase_if(inside, [this](const EngineStep* step) {
    return !is_well_beyond(step->time.ms(), usual_for(*step).value_or(usual_decode_ms_));
  });
  std::ranges::stable_sort(inside, std::greater(),
                           [time](const EngineStep* step) { return step->time.within(time).ns(); });
  inside.resize(std::min(inside.size(), kMostStepsLookedInto));
  for (const EngineStep* step : inside) {
    std::optional<StepCause> cause = look_into(*step);
    // With no other prefill of its size, only what it did can tell whether it was slow.
    const bool is_only_large =
        !usual_for(*step) && !step->is_unfinished && (!cause || cause->is_model_work);
    if (cause && !is_only_large) causes_[step] = std::move(cause->finding);
  }
  const auto is_like_first = [this](const auto& entry) {
    const Finding& first = causes_.begin()->second;
    return entry.second.cause == first.cause && entry.second.where == first.where;
  };
  if (causes_.size() > 1 && std::ranges::all_of(causes_, is_like_first))
    common_cause_ = &causes_.begin()->second;
}

StepJudge::Likeness StepJudge::likeness_of(const EngineStep& step) const {
  const Batch& batch = engine_.batch(step.awaited);
  return {step.launched == 0, batch.prefills > 0, std::lround(std::log2(batch.tokens + 1))};
}

std::optional<double> StepJudge::usual_for(const EngineStep& step) const {
  if (const auto usual = usual_ms_.find(likeness_of(step)); usual != usual_ms_.end())
    return usual->second;
  const bool has_prefill = engine_.batch(step.awaited).prefills > 0;
  return has_prefill ? std::nullopt : std::optional(usual_decode_ms_);
}

double StepJudge::excess_ms(const EngineStep& step) const {
  const std::optional<double> usual = usual_for(step);
  const bool is_slow = usual ? is_well_beyond(step.time.ms(), *usual) : causes_.contains(&step);
  return is_slow ? step.time.ms() - usual.value_or(usual_decode_ms_) : 0;
}

const Finding* StepJudge::cause_of(const EngineStep& step) const {
  if (common_cause_ != nullptr) return common_cause_;
  const auto found = causes_.find(&step);
  return found != causes_.end() ? &found->second : nullptr;
}

// An engine spins while it waits for its workers, so they are asked first. Of several, the one that
// did anything but run the model is the one that the others waited for.
std::optional<StepJudge::StepCause> StepJudge::look_into(const EngineStep& step) const {
  std::optional<StepCause> best;
  for (Recording* worker :
       std::span(log_.workers).first(std::min(log_.workers.size(), kMostWorkersLookedInto))) {
    std::optional<StepCause> its = look_into(*worker, step);
    if (its && (!best || std::pair(!its->is_model_work, its->finding.ms) >
                             std::pair(!best->is_model_work, best->finding.ms)))
      best = std::move(its);
  }
  return best ? best : look_into(*engine_.process, step);
}

std::optional<StepJudge::StepCause> StepJudge::look_into(Recording& process,
                                                         const EngineStep& step) const {
  const Period time = step.time.shifted(log_.shifts.at(&process));
  const bool is_engine = &process == engine_.process;
  const SpanIndex index = index_spans(process, "");
  const std::optional<SlowSpan> span = find_slowest(index, process.info(), time).worst;
  const bool is_of_span = span && span->slow.time.within(time).ms() > time.ms() / 2 &&
                          (!is_engine || span->slow.tid == step.tid);
  const SpanAnalysis analysis =
      is_of_span ? analyse_span(process, *span)
                 : analyse_thread(read_window(process, IntervalSet(time), /*with_detail=*/false),
                                  is_engine ? step.tid : process.info().pid, IntervalSet(time));
  if (analysis.contributions.empty()) return std::nullopt;
  const Contribution& main = analysis.contributions.front();
  // Outside its spans a worker waits for work, unless something keeps it from that.
  const bool is_held_up = main.blame.is_stop || main.blame.cause == Cause::kGc;
  if (!is_engine && !is_of_span && !(is_held_up && main.ms > time.ms() / 2)) return std::nullopt;
  Finding finding = follow_waits(processes_, process, analysis).front();
  finding.summary = fmt::format("in {}: {}", process_name(process), finding.summary);
  return StepCause{std::move(finding), runs_model(main.blame)};
}

}  // namespace contprof::explain
