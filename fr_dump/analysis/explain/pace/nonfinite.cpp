#include <fmt/core.h>

#include <cmath>
#include <deque>

#include "base/text.h"
#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/model/wording.h"
#include "recorder/args.h"

namespace contprof::explain {
namespace {
namespace diverging {

constexpr std::size_t kMostCounters = 256;
constexpr std::size_t kValuesTold = 5;

struct Counter {
  std::deque<double> before;   // the last values before the first that is not finite
  std::size_t finite = 0;      // how many came before it
  std::int64_t finite_ns = 0;  // the last of those
  std::int64_t first_ns = INT64_MAX;
  double first = 0;
  std::size_t since = 0;
  std::size_t finite_since = 0;
  bool is_finite_now = true;

  void add(double value, std::int64_t ns) {
    is_finite_now = std::isfinite(value);
    if (first_ns != INT64_MAX) {
      ++since;
      finite_since += is_finite_now ? 1 : 0;
    } else if (is_finite_now) {
      ++finite;
      finite_ns = ns;
      before.push_back(value);
      if (before.size() > kValuesTold) before.pop_front();
    } else {
      first_ns = ns;
      first = value;
    }
  }
};

std::map<std::string, Counter, std::less<>> read_counters(Recording& process) {
  std::map<std::string, Counter, std::less<>> counters;
  const RecordingInfo& info = process.info();
  const Period detail =
      info.coverage.names_moved_to_detail != 0 && info.trigger.kind == TriggerKind::kNonfinite
          ? Period{info.trigger.time_ns - kSecondNs, info.end_ns}
          : kNoTime;
  scan(process, detail, [&counters](const Event& event) {
    if (event.category != Category::kCounter) return;
    const std::optional<double> value = number_arg(event.args, "value");
    if (value && (counters.size() < kMostCounters || counters.contains(event.name) ||
                  (!std::isfinite(*value) && counters.size() < 2 * kMostCounters))) {
      counters[std::string(event.name)].add(*value, event.end_ns);
    }
  });
  std::erase_if(counters, [](const auto& one) { return one.second.first_ns == INT64_MAX; });
  return counters;
}

std::optional<std::uint64_t> step_at(Recording& process, std::int64_t ns) {
  std::optional<std::uint64_t> number;
  scan(process, kNoTime, [&](const Event& event) {
    if (event.category == Category::kStep && time_of(event).meets({ns, ns})) number = event.number;
  });
  return number;
}

std::string step_text(std::optional<std::uint64_t> number) {
  return number ? fmt::format(" in step {}", *number) : "";
}

void add_history(Recording& process, const Counter& counter, Finding& finding) {
  std::string values;
  for (const double value : counter.before)
    values += fmt::format("{}{:.4g}", values.empty() ? "" : ", ", value);
  finding.evidence.push_back(values.empty()
                                 ? "the recording has no finite value from before"
                                 : fmt::format("the last of its {} before were {}",
                                               counted(counter.finite, "finite value"), values));
  if (counter.since != 0)
    finding.evidence.push_back(fmt::format("of its {} since, {} were finite",
                                           counted(counter.since, "value"), counter.finite_since));
  const bool had_risen = counter.before.size() > 1 &&
                         std::abs(counter.before.back()) > 3 * std::abs(counter.before.front());
  const std::optional<std::uint64_t> step = step_at(process, counter.first_ns);
  const std::optional<std::uint64_t> before = step_at(process, counter.finite_ns);
  const bool is_dated = step && before && *step - *before <= 1;
  if (step && before && !is_dated) {
    finding.evidence.push_back(
        fmt::format("it was last read {} steps earlier, so it may have happened in any of those",
                    *step - *before));
  }
  finding.advice =
      had_risen ? "it was diverging, so lower the learning rate or clip the gradients, and go back "
                  "to a checkpoint"
      : is_dated ? "it came at once, so look at that step's batch, and run it again under "
                   "torch.autograd.detect_anomaly()"
                 : "go back to a checkpoint, and record it in every step to learn where it begins";
}

}  // namespace diverging
}  // namespace

std::optional<Explanation> explain_nonfinite(const Question& question) {
  if (question.recordings.empty() || !question.request.empty()) return std::nullopt;
  Recording& process = *std::ranges::min_element(question.recordings, {}, [](const Recording& one) {
    const Trigger& trigger = one.info().trigger;
    return trigger.kind == TriggerKind::kNonfinite ? trigger.time_ns : INT64_MAX;
  });
  const RecordingInfo& info = process.info();
  const bool has_fired = info.trigger.kind == TriggerKind::kNonfinite;
  if (info.trigger.subject) return std::nullopt;
  auto counters = diverging::read_counters(process);
  // One that begins as infinite, like a best loss so far, or that has recovered, is no news.
  std::erase_if(counters, [&](const auto& one) {
    return has_fired ? one.second.first_ns < info.trigger.time_ns - kMsNs
                     : one.second.finite == 0 || one.second.is_finite_now;
  });
  const auto first =
      std::ranges::min_element(counters, {}, [](const auto& one) { return one.second.first_ns; });
  if (!has_fired && first == counters.end()) return std::nullopt;

  Finding finding;
  finding.cause = Cause::kNonfinite;
  finding.verdict = Verdict::kNonfinite;
  finding.summary =
      has_fired
          ? short_text(info.trigger.reason, 300)
          : fmt::format("the counter \"{}\" became {}{}", short_text(first->first),
                        std::isnan(first->second.first) ? "NaN" : "infinite",
                        diverging::step_text(diverging::step_at(process, first->second.first_ns)));
  if (is_distributed(info)) {
    finding.ranks = {finding.rank.emplace(info.rank->rank)};
    finding.summary += fmt::format(", on rank {}", info.rank->rank);
  }
  if (first != counters.end())
    diverging::add_history(process, counters.extract(first).mapped(), finding);
  std::vector<std::string> others;
  for (const auto& [name, counter] : counters) others.push_back(short_text(name));
  if (!others.empty()) finding.evidence.push_back("later, so did " + listed(others, 5));
  Explanation answer;
  answer.asides = {"besides, " + finding.summary};
  answer.lead_with({std::move(finding)}, has_fired ? Priority::kFault : Priority::kSlow);
  answer.weight = 5000;  // ms, by which a span has to be late to be the bigger news
  answer.incident = info.trigger.incident;
  return answer;
}

}  // namespace contprof::explain
