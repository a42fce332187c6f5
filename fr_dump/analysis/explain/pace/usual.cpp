#include <algorithm>

#include "fr_dump/analysis/explain/pace/groups.h"
#include "fr_dump/analysis/explain/slow_span/waits.h"
#include "fr_dump/analysis/stats/stats.h"

namespace contprof::explain {
namespace {

std::vector<Finding> usual_parts(std::span<Recording> recordings, Recording& process,
                                 const SlowSpan& subject) {
  constexpr std::size_t kMostParts = 10;
  const double ms = mean_ms(subject.group);
  SpanAnalysis analysis = analyse_group(process, subject);
  std::erase_if(analysis.contributions, [ms](const Contribution& one) { return one.ms < ms / 50; });
  analysis.contributions.resize(std::min(analysis.contributions.size(), kMostParts));
  std::vector<Finding> parts = follow_waits(recordings, process, analysis);
  double rest_ms = ms;
  for (Finding& part : parts) {
    part.verdict = Verdict::kHealthy;
    if (part.ms < ms / 10) part.advice.clear();
    rest_ms -= part.ms;
  }
  if (rest_ms < ms / 200) return parts;
  Finding& rest = parts.emplace_back();
  rest.cause = Cause::kUnknown;
  rest.verdict = Verdict::kHealthy;
  rest.ms = rest_ms;
  rest.summary = "the rest, in small parts";
  return parts;
}

void add_recommendations(Recording& process, const stats::Interest& interest, Usual& usual) {
  constexpr std::array<std::pair<std::string_view, Cause>, 4> kCauses{
      {{"data_loader", Cause::kDataLoader},
       {"communication", Cause::kCollective},
       {"gc", Cause::kGc},
       {"recompile", Cause::kCompile}}};
  for (const stats::Recommendation& one : recommend(read_stats(*process.open(), interest))) {
    usual.recommendations.push_back(one.evidence + " " + one.advice);
    const auto* about =
        std::ranges::find(kCauses, one.topic, &decltype(kCauses)::value_type::first);
    for (Finding& part : usual.parts) {
      if (about != kCauses.end() && part.cause == about->second) part.advice = one.advice;
    }
  }
}

}  // namespace

void add_usual(std::span<Recording> recordings, Explanation& explanation) {
  if (recordings.empty() || explanation.priority == Priority::kFault) return;
  Recording& process = recordings[explanation.comparison ? explanation.comparison->process : 0];
  const RecordingInfo& info = process.info();
  Usual& usual = explanation.usual;
  const bool is_asked_for =
      explanation.findings.empty() ||
      (explanation.verdict == Verdict::kSlow && explanation.priority != Priority::kRequested &&
       !info.trigger.subject && info.trigger.kind != TriggerKind::kPeer);
  // A range with no baseline has had all of its time divided already.
  usual.is_shown = is_asked_for && (explanation.findings.empty() || !explanation.comparison ||
                                    explanation.comparison->baseline_count != 0);
  stats::Interest interest;
  const SpanIndex index = index_spans(process, "");
  const Series* series = index.triggering ? index.triggering->series : main_series(index);
  // What broke a rule is not the usual, and nor is what came after it.
  const Period time{0, info.trigger.subject ? info.trigger.subject->start_ns : INT64_MAX};
  std::vector<Range> ranges =
      series != nullptr ? ranges_within(*series, time) : std::vector<Range>();
  if (ranges.size() > 2 && info.coverage.before_window == 0)
    ranges.erase(ranges.begin());  // it warms up
  if (!ranges.empty()) {
    const SlowSpan subject = group_with_baseline(*series, last_few(std::move(ranges)), {});
    usual.name = short_text(series->name);
    usual.ms = mean_ms(subject.group);
    usual.count = subject.group.size();
    usual.parts = usual_parts(recordings, process, subject);
    interest.span = series->name;
    interest.from_ns = subject.group.front().time.begin_ns + 1;
  } else {
    interest.from_ns = std::max<std::int64_t>(info.end_ns - 10 * kSecondNs, 0);
  }
  if (is_asked_for) add_recommendations(process, interest, usual);
}

}  // namespace contprof::explain
