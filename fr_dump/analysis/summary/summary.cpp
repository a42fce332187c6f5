#include "fr_dump/analysis/summary/summary.h"

#include <algorithm>
#include <tuple>

#include "base/string_map.h"
#include "fr_dump/analysis/stats/budget_gaps.h"
#include "fr_dump/analysis/stats/recent.h"
#include "fr_dump/model/flame_chart.h"
#include "fr_dump/model/gpu_links.h"
#include "fr_dump/model/kernel_names.h"

namespace contprof {
namespace {

constexpr std::size_t kListed = 10;
constexpr std::size_t kStacksListed = 5;
// Stacks count as the same if this many of their innermost frames are.
constexpr std::size_t kFramesCompared = 4;
// Bounds the memory that ever-new names take. Later ones are counted together.
constexpr std::size_t kMaxNameBytes = 32 << 20;
constexpr std::size_t kBytesPerEntry = 128;
constexpr std::string_view kFurther = "(further names)";

double to_ms(std::int64_t ns) { return static_cast<double>(ns) / 1e6; }

template <typename T>
struct Totals {
  StringMap<T> by_key;
  std::size_t bytes = 0;

  // `make` is told whether the key is one of those that are counted together.
  T& at(std::string_view key, const auto& make) {
    if (const auto found = by_key.find(key); found != by_key.end()) return found->second;
    bytes += key.size() + kBytesPerEntry;
    const bool is_further = bytes > kMaxNameBytes;
    return find_or_make(by_key, is_further ? kFurther : key, [&] { return make(is_further); });
  }
};

void add_to(Totals<NameTotals>& totals, std::string_view name, const Event& event) {
  NameTotals& total = totals.at(name, [name](bool is_further) {
    return NameTotals{std::string(is_further ? kFurther : name)};
  });
  const double ms = to_ms(event.end_ns - event.start_ns);
  ++total.count;
  total.total_ms += ms;
  total.max_ms = std::max(total.max_ms, ms);
}

template <typename T, typename Rank>
void keep_largest(std::vector<T>& items, std::size_t count, Rank rank) {
  const auto kept = items.begin() + static_cast<std::ptrdiff_t>(std::min(count, items.size()));
  std::partial_sort(items.begin(), kept, items.end(),
                    [&](const T& a, const T& b) { return rank(a) > rank(b); });
  items.erase(kept, items.end());
}

template <typename T, typename Rank>
std::vector<T> largest(Totals<T>& totals, std::size_t count, Rank rank) {
  std::vector<T> items;
  for (auto& [key, item] : totals.by_key) items.push_back(std::move(item));
  keep_largest(items, count, rank);
  return items;
}

void keep_oldest(std::vector<OpenWork>& open) {
  keep_largest(open, kListed, [](const OpenWork& work) { return work.ms; });
}

class Summarizer final : public EventSink {
 public:
  Summarizer(const GpuLinks& links, ThreadCollector& threads, views::RecentViews* views)
      : links_(links), threads_(threads), views_(views) {}

  void begin(const RecordingInfo& info) override { summary_.info = info; }
  void event(const Event& event) override;
  void end(const RecordingInfo& info) override;

  const Summary& summary() const { return summary_; }
  const views::Gaps& op_gaps() const { return op_gaps_; }

 private:
  void add_sample(const Event& sample);
  void add_pending(const Event& event);

  const GpuLinks& links_;
  ThreadCollector& threads_;
  views::RecentViews* views_;  // may be null
  Ordinal ordinal_ = 0;
  KernelNames kernel_names_;
  Summary summary_;
  std::array<std::uint64_t, kCategories.size()> counts_{};
  Totals<NameTotals> spans_;
  Totals<NameTotals> ops_;
  Totals<NameTotals> kernels_;
  Totals<NameTotals> gaps_;
  views::Gaps op_gaps_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, PendingWork> pending_;
  Totals<StackTotals> stacks_;
  Totals<StackTotals> subject_stacks_;
};

void Summarizer::event(const Event& event) {
  ++ordinal_;
  ++counts_[index_of(event.category)];
  threads_.add(event);
  if (views_ != nullptr) views_->count(event);
  if (event.category == Category::kSample) return add_sample(event);
  if (event.category == Category::kGpuPending) return add_pending(event);
  if (event.category == Category::kMark) summary_.gpu_errors.add(event);
  if (views::is_op_gap(event)) return op_gaps_.add({event.start_ns, event.end_ns});
  if (event.category == Category::kGap) return add_to(gaps_, describe_args(event.args), event);
  if (is_on_device(event.category) && event.category != Category::kGpuSync) {
    return add_to(kernels_, kernel_names_.readable(event.name), event);
  }
  const bool unfinished = (event.flags & kUnfinished) != 0;
  if (event.category == Category::kCollective && unfinished) {
    std::vector<OpenWork>& open = summary_.open_collectives;
    open.push_back({std::string(event.name) + " #" + std::to_string(event.number),
                    describe_args(event.args), event.tid, to_ms(event.end_ns - event.start_ns)});
    if (open.size() == 8 * kListed) keep_oldest(open);
  }
  if (!traits(event.category).timed) return;
  if (unfinished && event.end_ns == summary_.info.end_ns) {
    ++summary_.open_count;
    summary_.open.push_back({std::string(event.name), describe_args(event.args), event.tid,
                             to_ms(event.end_ns - event.start_ns)});
    if (summary_.open.size() == 8 * kListed) keep_oldest(summary_.open);
  }
  // The step left open when a loop ends is not a slow step.
  if (unfinished && event.category == Category::kStep) return;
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
  StackTotals blank{sample.tid, {}};
  std::string key = std::to_string(sample.tid);
  for (std::size_t i = 0; i < std::min(kFramesCompared, sample.stack.size()); ++i) {
    key += "\n" + blank.frames.emplace_back(frame_label(sample.stack[sample.stack.size() - 1 - i]));
  }
  const auto add = [&](Totals<StackTotals>& totals, std::int64_t ns) {
    if (ns <= 0) return;
    StackTotals& total = totals.at(key, [&blank](bool is_further) {
      return is_further ? StackTotals{0, {std::string(kFurther)}} : blank;
    });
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
    add(subject_stacks_,
        std::min(sample.end_ns, subject->end_ns) - std::max(sample.start_ns, subject->start_ns));
  }
}

void Summarizer::end(const RecordingInfo& info) {
  summary_.info = info;
  summary_.at_trouble = threads_.finish();
  op_gaps_.finish();
  for (std::size_t i = 0; i < counts_.size(); ++i) {
    if (counts_[i] != 0) summary_.events[std::string(kCategories[i].name)] = counts_[i];
  }
  const auto by_total = [](const NameTotals& total) {
    return std::tie(total.total_ms, total.name);
  };
  keep_oldest(summary_.open);
  keep_oldest(summary_.open_collectives);
  summary_.spans = largest(spans_, kListed, by_total);
  summary_.ops = largest(ops_, kListed, by_total);
  summary_.kernels = largest(kernels_, kListed, by_total);
  summary_.gaps = largest(gaps_, kListed, by_total);
  for (const auto& [stream, first] : pending_) summary_.pending.push_back(first);
  summary_.pending_launches = links_.pending_calls();
  summary_.stacks = largest(stacks_, kStacksListed, [](const StackTotals& stack) {
    return std::tie(stack.on_cpu_samples, stack.ms, stack.tid, stack.frames);
  });
  summary_.subject_stacks = largest(subject_stacks_, 3, [](const StackTotals& stack) {
    return std::tie(stack.ms, stack.frames);
  });
}

}  // namespace

Summary summarize(StoredSource& source, bool with_views) {
  const GpuLinks links(source);
  ThreadCollector threads(source.info(), moment_of_trouble(source));
  const auto recent = with_views ? std::make_unique<views::RecentViews>(source.info()) : nullptr;
  Summarizer summarizer(links, threads, recent.get());
  source.read(summarizer);
  Summary summary = summarizer.summary();
  summary.ops_recorded_share =
      summarizer.op_gaps().recorded_share(views::CoveredTime::of(source).window);
  if (recent) summary.views = std::make_shared<const views::Views>(recent->read(source));
  return summary;
}

}  // namespace contprof
