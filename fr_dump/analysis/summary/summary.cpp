#include "fr_dump/analysis/summary/summary.h"

#include <algorithm>
#include <tuple>

#include "fr_dump/model/gpu_links.h"

namespace contprof::summary {
namespace {

constexpr std::size_t kListed = 10;
constexpr std::size_t kStacksListed = 5;
// Stacks count as the same if this many of their innermost frames are.
constexpr std::size_t kFramesCompared = 4;

void add_to(TotalsByName<>& totals, std::string_view name, const Event& event) {
  const double ms = time_of(event).ms();
  totals.at(name, ms).add(ms);
}

void keep_oldest(std::vector<OpenWork>& open) {
  std::ranges::stable_sort(open, std::greater(), &OpenWork::ms);
  open.resize(std::min(open.size(), kListed));
}

class Summarizer final : public EventSink {
 public:
  Summarizer(const GpuLinks& links, ThreadCollector& threads, stats::RecentWork& recent)
      : links_(links), threads_(threads), recent_(recent) {}

  void begin(const RecordingInfo& info) override { summary_.info = info; }
  void event(const Event& event) override;
  void end(const RecordingInfo& info) override;

  const Summary& summary() const { return summary_; }
  const BudgetGaps& budget_gaps() const { return budget_gaps_; }

 private:
  void add_sample(const Event& sample);
  void add_pending(const Event& event);

  const GpuLinks& links_;
  ThreadCollector& threads_;
  stats::RecentWork& recent_;
  Ordinal ordinal_ = 0;
  KernelNames kernel_names_;
  Summary summary_;
  std::array<std::uint64_t, kCategories.size()> counts_{};
  TotalsByName<> spans_;
  TotalsByName<> ops_;
  TotalsByName<> kernels_;
  TotalsByName<> gaps_;
  BudgetGaps budget_gaps_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, PendingWork> pending_;
  TotalsByName<StackTotals> stacks_;
  TotalsByName<StackTotals> subject_stacks_;
};

void Summarizer::event(const Event& event) {
  ++ordinal_;
  ++counts_[index_of(event.category)];
  threads_.add(event);
  recent_.count(event);
  if (event.category == Category::kSample) return add_sample(event);
  if (event.category == Category::kGpuPending) return add_pending(event);
  if (event.category == Category::kMark) summary_.gpu_errors.add(event);
  if (is_op_gap(event)) return budget_gaps_.add(event);
  if (event.category == Category::kGap) return add_to(gaps_, describe_args(event.args), event);
  if (is_on_device(event.category) && event.category != Category::kGpuSync) {
    return add_to(kernels_, kernel_names_.readable(event.name), event);
  }
  const bool unfinished = (event.flags & kUnfinished) != 0;
  if (event.category == Category::kCollective && unfinished) {
    std::vector<OpenWork>& open = summary_.open_collectives;
    open.push_back({std::string(event.name) + " #" + std::to_string(event.number),
                    describe_args(event.args), event.tid, time_of(event).ms()});
    if (open.size() == 8 * kListed) keep_oldest(open);
  }
  if (!traits(event.category).timed) return;
  if (unfinished && event.end_ns == summary_.info.end_ns) {
    ++summary_.open_count;
    summary_.open.push_back(
        {std::string(event.name), describe_args(event.args), event.tid, time_of(event).ms()});
    if (summary_.open.size() == 8 * kListed) keep_oldest(summary_.open);
  }
  if (is_abandoned_step(event)) return;
  add_to(event.category == Category::kOp ? ops_ : spans_, event.name, event);
}

void Summarizer::add_pending(const Event& event) {
  const GpuLinks::Work* work = links_.work(ordinal_);
  if (work == nullptr || work->overtaken) return;
  PendingWork& first = pending_[{work->device, work->stream}];
  if (first.count++ != 0 && static_cast<std::int32_t>(work->correlation - first.correlation) >= 0)
    return;
  const GpuLinks::Call* launch = links_.launch_of(*work);
  first = {std::string(kernel_names_.readable(event.name)),
           std::string(launch != nullptr ? links_.owner_name(*launch) : ""),
           work->device,
           work->stream,
           work->correlation,
           first.count};
}

void Summarizer::add_sample(const Event& sample) {
  std::vector<std::string> frames;
  std::string key = std::to_string(sample.tid);
  for (std::size_t i = 0; i < std::min(kFramesCompared, sample.stack.size()); ++i) {
    key += "\n" + frames.emplace_back(frame_label(sample.stack[sample.stack.size() - 1 - i]));
  }
  const auto add = [&](TotalsByName<StackTotals>& totals, std::int64_t ns) {
    if (ns <= 0) return;
    StackTotals& total = totals.at(key, to_ms(ns));
    if (total.samples == 0) {
      total.tid = totals.is_shared(total) ? 0 : sample.tid;
      total.frames = totals.is_shared(total) ? std::vector{total.name} : frames;
    }
    const double share =
        static_cast<double>(ns) / static_cast<double>(sample.end_ns - sample.start_ns);
    const auto samples = static_cast<std::uint64_t>(
        std::clamp(share * static_cast<double>(sample.number), 1.0, 1e12));
    total.ms += to_ms(ns);
    total.samples += samples;
    if ((sample.flags & kHoldsGil) != 0) total.gil_samples += samples;
    if ((sample.flags & kOnCpu) != 0) total.on_cpu_samples += samples;
  };
  add(stacks_, sample.end_ns - sample.start_ns);
  const std::optional<Subject>& subject = summary_.info.trigger.subject;
  if (subject && subject->tid == sample.tid) {
    add(subject_stacks_, time_of(sample).within(subject->time()).ns());
  }
}

void Summarizer::end(const RecordingInfo& info) {
  summary_.info = info;
  summary_.at_trouble = threads_.finish();
  budget_gaps_.normalize();
  for (std::size_t i = 0; i < counts_.size(); ++i) {
    if (counts_[i] != 0) summary_.events[std::string(kCategories[i].name)] = counts_[i];
  }
  const auto by_total = [](const Timing& total) { return std::tie(total.total_ms, total.name); };
  keep_oldest(summary_.open);
  keep_oldest(summary_.open_collectives);
  summary_.spans = spans_.heaviest(kListed, by_total).rows;
  summary_.ops = ops_.heaviest(kListed, by_total).rows;
  summary_.kernels = kernels_.heaviest(kListed, by_total).rows;
  summary_.gaps = gaps_.heaviest(kListed, by_total).rows;
  for (const auto& [stream, first] : pending_) summary_.pending.push_back(first);
  summary_.pending_launches = links_.pending_calls();
  summary_.stacks =
      stacks_
          .heaviest(kStacksListed,
                    [](const StackTotals& stack) {
                      return std::tie(stack.on_cpu_samples, stack.ms, stack.tid, stack.frames);
                    })
          .rows;
  summary_.subject_stacks =
      subject_stacks_
          .heaviest(3, [](const StackTotals& stack) { return std::tie(stack.ms, stack.frames); })
          .rows;
}

}  // namespace

Summary summarize(StoredSource& source, bool with_stats) {
  const GpuLinks links(source);
  ThreadCollector threads(source.info(), moment_of_trouble(source));
  stats::RecentWork recent(source.info().time());
  Summarizer summarizer(links, threads, recent);
  source.read(summarizer);
  Summary summary = summarizer.summary();
  const Coverage coverage = source.coverage();
  summary.ops_recorded_share = summarizer.budget_gaps().of_ops.share_outside(coverage.range);
  const double detail_ms = coverage.complete().ms();
  if (detail_ms < 0.99 * coverage.range.ms()) summary.detail_ms = detail_ms;
  if (with_stats) summary.stats = stats::read_stats(source, recent.interest());
  return summary;
}

}  // namespace contprof::summary
