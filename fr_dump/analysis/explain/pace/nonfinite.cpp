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
  std::deque<double> before;  // the last values before the first that is not finite
  std::size_t finite = 0;     // how many came before it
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

std::string step_at(Recording& process, std::int64_t ns) {
  std::string text;
  scan(process, kNoTime, [&](const Event& event) {
    if (event.category == Category::kStep && time_of(event).meets({ns, ns}))
      text = fmt::format(" in step {}", event.number);
  });
  return text;
}

void add_history(const Counter& counter, Finding& finding) {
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
  finding.advice = had_risen ? "it was diverging, so lower the learning rate or clip the "
                               "gradients, and go back to a checkpoint"
                             : "it came without warning, so look at that step's batch, and run it "
                               "again under torch.autograd.detect_anomaly()";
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
  if (!has_fired)
    std::erase_if(counters, [](const auto& one) {
      return one.second.finite == 0 || one.second.is_finite_now;
    });
  const auto first =
      std::ranges::min_element(counters, {}, [](const auto& one) { return one.second.first_ns; });
  if (!has_fired && first == counters.end()) return std::nullopt;

  Finding finding;
  finding.cause = Cause::kNonfinite;
  finding.verdict = Verdict::kNonfinite;
  finding.summary = has_fired
                        ? short_text(info.trigger.reason, 300)
                        : fmt::format("the counter \"{}\" became {}{}", short_text(first->first),
                                      std::isnan(first->second.first) ? "NaN" : "infinite",
                                      diverging::step_at(process, first->second.first_ns));
  if (is_distributed(info)) {
    finding.ranks = {finding.rank.emplace(info.rank->rank)};
    finding.summary += fmt::format(", on rank {}", info.rank->rank);
  }
  if (first != counters.end()) diverging::add_history(counters.extract(first).mapped(), finding);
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
