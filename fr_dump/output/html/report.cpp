#include "fr_dump/output/html/report.h"

#include <numeric>

#include "fr_dump/analysis/explain/explain.h"
#include "fr_dump/input/job/job_inputs.h"
#include "fr_dump/input/memory/reports.h"
#include "fr_dump/model/job_clock.h"

namespace contprof::html {
namespace {

constexpr std::size_t kMostShown = 8;
constexpr std::size_t kMostRankRows = 2048;
constexpr std::size_t kMostLatencies = 8;

// The second pass over a process, which knows the names that matter.
class DetailPass final : public EventSink {
 public:
  DetailPass(const std::vector<std::string>& names, FlameBuilder& flames, TimelineBuilder& timeline)
      : names_(names), flames_(flames), timeline_(timeline) {
    for (const std::string& name : names) trends_.emplace_back(name, trends_.empty() ? 2000 : 500);
  }

  void event(const Event& event) override {
    timeline_.add(event);
    if (event.category == Category::kSample) flames_.add(event);
    if (!traits(event.category).timed && event.category != Category::kCollective) return;
    if (is_abandoned_step(event)) return;
    const auto name = std::find(names_.begin(), names_.end(), range_name(event));
    if (name == names_.end()) return;
    trends_[name - names_.begin()].add(event.end_ns, time_of(event).ms(), event.args);
  }

  std::vector<stats::Trend> latencies() {
    std::vector<stats::Trend> all;
    for (stats::TrendBuilder& builder : trends_) all.push_back(builder.finish());
    std::erase_if(all, [](const stats::Trend& trend) { return trend.count == 0; });
    return all;
  }

 private:
  const std::vector<std::string>& names_;
  FlameBuilder& flames_;
  TimelineBuilder& timeline_;
  std::vector<stats::TrendBuilder> trends_;
};

std::vector<std::string> latency_names(const std::string& first, const stats::Stats& stats) {
  std::vector<std::string> names;
  const auto add = [&names](const std::string& name) {
    const bool is_new = std::find(names.begin(), names.end(), name) == names.end();
    if (is_new && !name.empty() && names.size() < kMostLatencies) names.push_back(name);
  };
  add(first);
  add(stats.steps.unit);
  for (const Timing& range : stats.ranges.rows) add(range.name);
  for (const Timing& call : stats.collectives.rows) add(call.name);
  return names;
}

// The explained process, then the ranks at fault, then the rest.
std::vector<std::size_t> most_telling_first(std::span<const Recording> processes,
                                            const explain::Explanation& explanation) {
  const std::size_t explained = explanation.comparison ? explanation.comparison->process : 0;
  std::vector<std::size_t> order(processes.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_partition(order.begin(), order.end(), [&](std::size_t index) {
    const std::optional<RankInfo>& place = processes[index].info().rank;
    return place &&
           std::any_of(explanation.findings.begin(), explanation.findings.end(),
                       [&](const explain::Finding& one) { return one.rank == place->rank; });
  });
  std::stable_partition(order.begin(), order.end(),
                        [explained](std::size_t index) { return index == explained; });
  order.resize(std::min(order.size(), kMostRankRows));
  return order;
}

// On the process's own clock.
Period focus_of(const Report& report, const RecordingInfo& info) {
  if (report.subject) return {report.subject->start_ns, report.subject->end_ns};
  const std::vector<explain::Finding>& findings = report.explanation.findings;
  const double wanted_s = std::max(15.0, findings.empty() ? 0 : 1.5 * findings.front().ms / 1e3);
  const double seconds = std::min(Period{info.begin_ns, info.end_ns}.seconds(), wanted_s);
  return {info.end_ns - static_cast<std::int64_t>(seconds * 1e9), info.end_ns};
}

// On the clock of the process with that shift.
stats::Interest interest_in(const Report& report, std::int64_t shift_ns) {
  if (!report.explanation.divides_time()) return {};
  return {listed_name(report.subject), report.focus.shifted(-shift_ns)};
}

// In another process than the explained one, it compares the same times on the thread that steps.
FlameBuilder flame_builder(const Report& report, const ProcessReport& one,
                           const RecordingInfo& info) {
  if (!report.subject) return {info, std::nullopt, {}};
  const bool is_explained = report.shown.empty();
  const std::int64_t ahead_ns = is_explained ? 0 : report.shown.front().shift_ns - one.shift_ns;
  const std::uint32_t main_tid = one.stats.steps.unit.empty() ? info.pid : one.stats.steps.tid;
  const auto here = [&](std::uint32_t tid, Period time) {
    return ThreadPeriod{is_explained ? tid : main_tid, time.shifted(ahead_ns)};
  };
  const Subject& slow = *report.subject;
  std::vector<ThreadPeriod> healthy;
  if (const std::optional<explain::Comparison>& comparison = report.explanation.comparison) {
    for (const auto& [tid, time] : comparison->baseline) healthy.push_back(here(tid, time));
  }
  return {info, here(slow.tid, {slow.start_ns, slow.end_ns}), std::move(healthy)};
}

RankRow rank_row(const Recording& process, const stats::Stats& stats) {
  RankRow row{&process,
              stats.steps.unit,
              stats.steps.usual,
              stats.steps.incident,
              stats.collective_count,
              stats.collective_ms};
  for (const stats::DeviceTime& device : stats.devices) {
    row.gpu_busy_ms += device.busy_ms;
    row.gpu_span_ms += device.span_ms();
  }
  return row;
}

}  // namespace

std::string listed_name(const std::optional<Subject>& subject) {
  if (!subject) return {};
  const bool is_step = subject->category == "step" || subject->name.starts_with(kStepPrefix);
  return is_step ? "step" : subject->name;
}

Report gather_report(std::span<Recording> processes, const std::string& request) {
  Report report;
  report.process_count = processes.size();
  report.explanation = explain::explain({ranks_among(processes), processes, request});
  const std::vector<std::size_t> order = most_telling_first(processes, report.explanation);
  const JobClock clock(processes);
  const RecordingInfo triggering = processes.front().info();
  const RecordingInfo first = processes[order.front()].info();
  const std::optional<explain::Comparison>& comparison = report.explanation.comparison;
  report.subject = comparison ? comparison->subject : first.trigger.subject;
  report.trigger = triggering.trigger;
  report.trigger_ns = triggering.trigger.time_ns + clock.shift_of(triggering).ns;
  report.focus = focus_of(report, first).shifted(clock.shift_of(first).ns);

  const std::string name = listed_name(report.subject);
  TimelineBuilder timeline(report.focus, report.subject ? report.subject->tid : first.pid);
  for (const std::size_t index : order) {
    Recording& process = processes[index];
    process.with_source([&](StoredSource& source) {
      const RecordingInfo& info = source.info();
      ProcessReport one{&process, clock.shift_of(info).ns, clock.note_on(info), {}, {}, {}};
      one.stats = stats::read_stats(source, interest_in(report, one.shift_ns));
      report.ranks.push_back(rank_row(process, one.stats));
      if (report.shown.size() == kMostShown) return;

      const std::vector<std::string> names = latency_names(name, one.stats);
      FlameBuilder flames = flame_builder(report, one, info);
      DetailPass pass(names, flames, timeline);
      timeline.begin_process(one.shift_ns);
      source.read(pass);
      timeline.end_process(info);
      one.latencies = pass.latencies();
      one.flames = flames.finish();
      if (const RecordedMemory memory = read_memory(process); memory.report_of(info.pid))
        one.memory = *memory.report_of(info.pid);
      report.shown.push_back(std::move(one));
    });
  }
  report.timeline = timeline.finish();
  return report;
}

}  // namespace contprof::html
