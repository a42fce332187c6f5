#include "fr_dump/analysis/explain/requests/server_log.h"

#include <cmath>

#include "fr_dump/model/conventions.h"
#include "fr_dump/model/job_clock.h"
#include "recorder/args.h"

namespace contprof::explain {
namespace {

constexpr std::size_t kMostServerProcesses = 128;
constexpr std::size_t kMostEngineSteps = 200'000;
constexpr std::size_t kMostWorks = 4096;
// This much of the detail before the time of interest is read, for the usual step.
constexpr std::int64_t kLeadInNs = 2 * kSecondNs;

Batch batch_of(const Event& step) {
  constexpr std::array<std::string_view, 4> kLimitNames{"", "sequences", "tokens", "kv_cache"};
  const auto* limit = std::ranges::find(kLimitNames, text_arg(step.args, "limit"));
  return {amount_in(step, "batch_size"),
          amount_in(step, "tokens"),
          amount_in(step, "prefills"),
          amount_in(step, "prefill_length"),
          std::string(text_arg(step.args, "prefill_id")),
          static_cast<Limit>(limit - kLimitNames.begin()),
          amount_in(step, "waiting"),
          amount_in(step, "running"),
          amount_in(step, "most"),
          amount_in(step, "kv")};
}

class ServerReader {
 public:
  ServerReader(ServerLog& log, Recording& process, Period time, const RequestKey& request)
      : log_(log), time_(time), request_(request) {
    engine_.process = &process;
  }

  void read() {
    Recording& process = *engine_.process;
    const std::int64_t shift_ns = log_.shifts.at(&process);
    scan(process, Period{time_.begin_ns - kLeadInNs, time_.end_ns}.shifted(shift_ns),
         [&](const Event& event) { add(event, time_of(event).shifted(-shift_ns)); });
    choose_changes();
    if (!engine_.steps.empty() || !engine_.changes.empty()) return finish_engine();
    if (runs_model_) log_.workers.push_back(&process);
  }

 private:
  void add(const Event& event, Period time) {
    if (event.category == Category::kMark && event.name == kRequestPhaseName)
      return add_change(event, time.end_ns);
    if (event.category == Category::kCounter && event.name == kEnginePausedName)
      pause_changes_[time.end_ns] = amount_in(event, "value") != 0;
    if (event.category != Category::kSpan) return;
    runs_model_ = runs_model_ || event.name == "execute_model";
    if (event.name == kEngineStepName) return add_step(event, time);
    if (event.name != kGrammarName && event.name != kTokeniseName) return;
    std::vector<Work>& works = event.name == kGrammarName ? engine_.grammars : log_.tokenisings;
    if (time.meets(time_) && works.size() < kMostWorks)
      works.push_back({engine_.process, event.tid, time, RequestIds(event).main()});
  }

  void add_change(const Event& mark, std::int64_t ns) {
    const std::string_view name = text_arg(mark.args, "phase");
    const auto* phase = std::ranges::find(kPhaseNames, name == "done" ? "sending" : name);
    const std::string_view id = text_arg(mark.args, "id");
    if (phase == kPhaseNames.end() || !request_.matches(id) || ++change_count_ > kMostEngineSteps)
      return;
    changes_[std::string(id)].push_back({ns, static_cast<Phase>(phase - kPhaseNames.begin())});
  }

  // Several can match, as samples of one prompt do. This takes the one that went on longest.
  void choose_changes() {
    const auto done_ns = [](const std::vector<PhaseChange>& changes) {
      return changes.back().phase == Phase::kSending ? changes.back().time_ns : INT64_MAX;
    };
    for (auto& [id, changes] : changes_) {
      std::ranges::stable_sort(changes, {}, &PhaseChange::time_ns);
      if (changes.front().time_ns > time_.end_ns) continue;
      if (engine_.changes.empty() || done_ns(changes) > done_ns(engine_.changes))
        engine_.changes = std::move(changes);
    }
  }

  void add_step(const Event& event, Period time) {
    const std::size_t most = kMostEngineSteps * (time.meets(time_) ? 2 : 1);
    if (engine_.steps.items.size() >= most) return;
    const std::int64_t launched = std::llround(amount_in(event, "step"));
    const std::int64_t awaited = std::llround(amount_in(event, "awaits"));
    engine_.steps.items.push_back({time, event.tid, (event.flags & kUnfinished) != 0, launched,
                                   awaited != 0 ? awaited : launched});
    if (launched != 0) engine_.batches[launched] = batch_of(event);
  }

  void finish_engine() {
    engine_.steps.flatten();
    for (auto change = pause_changes_.begin(); change != pause_changes_.end(); ++change) {
      const auto next = std::next(change);
      if (change->second)
        engine_.pauses.add(
            {change->first, next != pause_changes_.end() ? next->first : time_.end_ns});
    }
    engine_.pauses.normalize();
    log_.engines.push_back(std::move(engine_));
  }

  ServerLog& log_;
  Period time_;
  const RequestKey& request_;
  EngineLog engine_;
  std::map<std::int64_t, bool> pause_changes_;
  std::map<std::string, std::vector<PhaseChange>> changes_;
  std::size_t change_count_ = 0;
  bool runs_model_ = false;
};

}  // namespace

const Batch& EngineLog::batch(std::int64_t number) const {
  static const Batch none;
  const auto found = batches.find(number);
  return found != batches.end() ? found->second : none;
}

std::string_view without_suffix(std::string_view engine_id) {
  constexpr std::size_t kSuffix = 9;
  const bool has_one = engine_id.size() > kSuffix && engine_id[engine_id.size() - kSuffix] == '-';
  return engine_id.substr(0, engine_id.size() - (has_one ? kSuffix : 0));
}

bool RequestKey::matches(std::string_view other) const {
  if (id.empty() || other.empty()) return false;
  if (!engine_id.empty()) return other == engine_id;
  // Each of several samples has an index in front.
  const std::string_view stem = without_suffix(other);
  return other == id || stem == id || (stem != other && stem.ends_with("_" + id));
}

ServerLog read_server_log(std::span<Recording> processes, const Recording& own, Period time,
                          const RequestKey& request) {
  const JobClock clock(processes);
  ServerLog log;
  for (Recording& process : processes) {
    if (process.info().engine.empty() || log.shifts.size() == kMostServerProcesses) continue;
    log.shifts[&process] = clock.shift_of(own.info()).ns - clock.shift_of(process.info()).ns;
    ServerReader(log, process, time, request).read();
  }
  return log;
}

}  // namespace contprof::explain
