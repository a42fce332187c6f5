#include "fr_dump/output/html/report.h"

#include <numeric>

#include "fr_dump/analysis/explain/slow_span/explainer.h"
#include "fr_dump/model/job_clock.h"

namespace contprof::html {
namespace {

constexpr std::size_t kMostShown = 8;
constexpr std::size_t kMostRankRows = 2048;
constexpr std::size_t kMostLatencies = 8;

// The second pass over a process, which knows the names that matter.
class DetailPass final : public EventSink {
 public:
  DetailPass(const std::vector<std::string>& names, views::FlameBuilder& flames,
             views::TimelineBuilder& timeline)
      : names_(names), flames_(flames), timeline_(timeline) {
    for (const std::string& name : names) trends_.emplace_back(name, trends_.empty() ? 2000 : 500);
  }

  void event(const Event& event) override {
    timeline_.add(event);
    if (event.category == Category::kSample) flames_.add(event);
    if (!traits(event.category).timed && event.category != Category::kCollective) return;
    if (views::is_step(event) && (event.flags & kUnfinished) != 0) return;
    const auto name = std::find(names_.begin(), names_.end(), views::range_name(event));
    if (name == names_.end()) return;
    trends_[name - names_.begin()].add(event.end_ns, views::in_ms(event.end_ns - event.start_ns),
                                       event.args);
  }

  std::vector<views::Trend> latencies() {
    std::vector<views::Trend> all;
    for (views::TrendBuilder& builder : trends_) all.push_back(builder.finish());
    std::erase_if(all, [](const views::Trend& trend) { return trend.count == 0; });
    return all;
  }

 private:
  const std::vector<std::string>& names_;
  views::FlameBuilder& flames_;
  views::TimelineBuilder& timeline_;
  std::vector<views::TrendBuilder> trends_;
};

std::vector<std::string> latency_names(const std::string& first, const views::Views& views) {
  std::vector<std::string> names;
  const auto add = [&names](const std::string& name) {
    const bool is_new = std::find(names.begin(), names.end(), name) == names.end();
    if (is_new && !name.empty() && names.size() < kMostLatencies) names.push_back(name);
  };
  add(first);
  add(views.steps.unit);
  for (const views::Timing& range : views.ranges.rows) add(range.name);
  for (const views::Timing& call : views.collectives.rows) add(call.name);
  return names;
}

// The explained process, then the ranks at fault, then the rest.
std::vector<std::size_t> most_telling_first(std::span<const Process> processes,
                                            const Explanation& explanation) {
  const std::size_t explained = explanation.comparison ? explanation.comparison->process : 0;
  std::vector<std::size_t> order(processes.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_partition(order.begin(), order.end(), [&](std::size_t index) {
    const std::optional<RankInfo>& place = processes[index].info().rank;
    return place && std::any_of(explanation.findings.begin(), explanation.findings.end(),
                                [&](const Finding& one) { return one.rank == place->rank; });
  });
  std::stable_partition(order.begin(), order.end(),
                        [explained](std::size_t index) { return index == explained; });
  order.resize(std::min(order.size(), kMostRankRows));
  return order;
}

// On the process's own clock.
Period focus_of(const Report& report, const RecordingInfo& info) {
  if (report.subject) return {report.subject->start_ns, report.subject->end_ns};
  const std::vector<Finding>& findings = report.explanation.findings;
  const double wanted_s = std::max(15.0, findings.empty() ? 0 : 1.5 * findings.front().ms / 1e3);
  const double seconds = std::min(Period{info.begin_ns, info.end_ns}.seconds(), wanted_s);
  return {info.end_ns - static_cast<std::int64_t>(seconds * 1e9), info.end_ns};
}

// On the clock of the process with that shift.
views::Interest interest_in(const Report& report, std::int64_t shift_ns) {
  if (report.explanation.verdict != "slow") return {};
  return {listed_name(report.subject),
          Period{report.focus.begin_ns - shift_ns, report.focus.end_ns - shift_ns}};
}

// In another process than the explained one, it compares the same times on the thread that steps.
views::FlameBuilder flame_builder(const Report& report, const ProcessReport& one,
                                  const RecordingInfo& info) {
  if (!report.subject) return {info, std::nullopt, {}};
  const bool is_explained = report.shown.empty();
  const std::int64_t ahead_ns = is_explained ? 0 : report.shown.front().shift_ns - one.shift_ns;
  const std::uint32_t main_tid = one.views.steps.unit.empty() ? info.pid : one.views.steps.tid;
  const auto here = [&](std::uint32_t tid, Period time) {
    return views::ThreadPeriod{is_explained ? tid : main_tid,
                               {time.begin_ns + ahead_ns, time.end_ns + ahead_ns}};
  };
  const Subject& slow = *report.subject;
  std::vector<views::ThreadPeriod> healthy;
  if (const std::optional<Comparison>& comparison = report.explanation.comparison) {
    for (std::size_t i = 0; i < comparison->peers.size(); ++i) {
      healthy.push_back(here(comparison->peer_tids[i], comparison->peers[i]));
    }
  }
  return {info, here(slow.tid, {slow.start_ns, slow.end_ns}), std::move(healthy)};
}

RankRow rank_row(const Process& process, const views::Views& views) {
  RankRow row{&process,
              views.steps.unit,
              views.steps.usual,
              views.steps.incident,
              views.collective_count,
              views.collective_ms};
  for (const views::DeviceTime& device : views.devices) {
    row.gpu_busy_ms += device.busy_ms;
    row.gpu_span_ms += device.span_ms();
  }
  return row;
}

}  // namespace

std::string listed_name(const std::optional<Subject>& subject) {
  if (!subject) return {};
  const bool is_step = subject->category == "step" || subject->name.starts_with("ProfilerStep#");
  return is_step ? "step" : subject->name;
}

Report gather_report(std::span<Process> processes, const std::string& request) {
  Report report;
  report.process_count = processes.size();
  report.explanation = explain_processes(processes, request);
  const std::vector<std::size_t> order = most_telling_first(processes, report.explanation);
  const JobClock clock(processes);
  const RecordingInfo triggering = processes.front().info();
  const RecordingInfo first = processes[order.front()].info();
  const std::optional<Comparison>& comparison = report.explanation.comparison;
  report.subject = comparison ? comparison->subject : first.trigger.subject;
  report.trigger = triggering.trigger;
  report.trigger_ns = triggering.trigger.time_ns + clock.shift_of(triggering).ns;
  const Period focus = focus_of(report, first);
  const std::int64_t shift_ns = clock.shift_of(first).ns;
  report.focus = {focus.begin_ns + shift_ns, focus.end_ns + shift_ns};

  const std::string name = listed_name(report.subject);
  views::TimelineBuilder timeline(report.focus, report.subject ? report.subject->tid : first.pid);
  for (const std::size_t index : order) {
    Process& process = processes[index];
    process.with_source([&](StoredSource& source) {
      const RecordingInfo& info = source.info();
      ProcessReport one{&process, clock.shift_of(info).ns, clock.note_on(info), {}, {}, {}};
      {
        views::ViewsBuilder builder(source, interest_in(report, one.shift_ns));
        source.read(builder);
        one.views = builder.finish();
      }
      report.ranks.push_back(rank_row(process, one.views));
      if (report.shown.size() == kMostShown) return;

      const std::vector<std::string> names = latency_names(name, one.views);
      views::FlameBuilder flames = flame_builder(report, one, info);
      DetailPass pass(names, flames, timeline);
      timeline.begin_process(one.shift_ns);
      source.read(pass);
      timeline.end_process(info);
      one.latencies = pass.latencies();
      one.flames = flames.finish();
      report.shown.push_back(std::move(one));
    });
  }
  report.timeline = timeline.finish();
  return report;
}

}  // namespace contprof::html
