#include "fr_dump/analysis/explain/slow_span/span_index.h"

#include <algorithm>
#include <unordered_map>

#include "base/text.h"
#include "fr_dump/model/conventions.h"
#include "recorder/args.h"
#include "recorder/pace/phases.h"
#include "recorder/pace/sizes.h"

namespace contprof::explain {
namespace {

constexpr std::size_t kMostSeries = 2048;
constexpr std::size_t kMostRangesOfOne = 100'000;
constexpr std::size_t kMostRanges = 1'000'000;
constexpr std::size_t kAlwaysKept = 64;
constexpr std::int64_t kDetailSearchedNs = 2000 * kMsNs;
// The trigger's times and the event's are rounded apart.
constexpr std::int64_t kSameStartNs = 2000;

class SpanIndexer final : public EventSink {
 public:
  SpanIndexer(SpanIndex& index, const std::string& request, const Recording& recording)
      : index_(index), request_(request), subject_(recording.info().trigger.subject) {
    const RecordingInfo& info = recording.info();
    watches_op_ = subject_ && subject_->category == traits(Category::kOp).name;
    reads_detail_ = watches_op_ || info.coverage.names_moved_to_detail != 0;
    searched_ = {(subject_ ? subject_->start_ns : info.end_ns) - kDetailSearchedNs, info.end_ns};
    // What was left of the detail may all be from after the subject.
    const Period held = recording.coverage().lane(Lane::kDetail).hull();
    if (held.ns() > 0) searched_.begin_ns = std::max(searched_.begin_ns, held.begin_ns);
  }

  bool wants(Section section, std::int64_t begin_ns, std::int64_t end_ns) const override {
    return section != Section::kDetail || (reads_detail_ && searched_.meets({begin_ns, end_ns}));
  }

  void section(Section section) override { in_detail_ = section == Section::kDetail; }

  void event(const Event& event) override {
    if (!traits(event.category).timed) return;
    if (event.category == Category::kOp && !(watches_op_ && event.name == subject_->name)) return;
    Range range{{event.start_ns, event.end_ns}, event.number, event.tid, event.flags};
    const bool is_subject = subject_ && event.tid == subject_->tid &&
                            std::abs(event.start_ns - subject_->start_ns) <= kSameStartNs &&
                            traits(event.category).name == subject_->category;
    const RequestIds ids(event);
    const bool is_requested = ids.has(request_);
    if (!ids.main().empty()) {
      index_.some_id = ids.main();
      range.request = std::hash<std::string>{}(ids.main());
    }
    key_.assign(1, static_cast<char>(event.category)).append(cut_utf8(event.name, 256));
    if (const auto phase = text_arg(event.args, "phase"); !phase.empty())
      key_.append(1, '\0').append(phase);
    Series* series = series_for(event, is_subject || is_requested);
    if (series == nullptr) return;
    read_numbers(event.args, *series, range);
    if (is_subject && (!index_.triggering || event.name == subject_->name)) {
      index_.triggering = Chosen{series, range, std::string(event.args)};
    }
    if (is_requested && (!index_.requested || index_.requested->range.ms() < range.ms())) {
      index_.requested = Chosen{series, range, std::string(event.args)};
    }
    if (in_detail_ && reads_detail_) series->complete_in = searched_;
    keep(*series, range);
  }

 private:
  Series* series_for(const Event& event, bool is_needed) {
    const auto known = index_.series.find(key_);
    if (known != index_.series.end()) return &known->second;
    if (index_.series.size() >= kMostSeries * (is_needed ? 2 : 1)) return nullptr;
    Series& series = index_.series[key_];
    series.category = event.category;
    series.name = cut_utf8(event.name, 256);
    series.phase = text_arg(event.args, "phase");
    series.is_training_phase = pace::is_phase(event.category, event.args);
    return &series;
  }

  static void read_numbers(std::string_view args, Series& series, Range& range) {
    for_each_arg(args, [&](std::string_view key, const ArgValue& value) {
      const double number = as_number(value).value_or(0);
      if (!(number > 0 && number < 1e15)) return;
      if (key == "queue_ms") range.queue_ms = static_cast<float>(number);
      if (!pace::names_a_size(key)) return;
      auto& names = series.size_names;
      const std::size_t at = std::find(names.begin(), names.end(), key) - names.begin();
      if (at == kMostSizes) return;
      if (at == names.size()) names.emplace_back(key);
      range.sizes[at] = static_cast<float>(number);
    });
  }

  void keep(Series& series, const Range& range) {
    std::deque<Range>& ranges = series.ranges;
    series.first_ns = std::min(series.first_ns, range.time.begin_ns);
    ranges.push_back(range);
    if (ranges.size() <= (kept_ < kMostRanges ? kMostRangesOfOne : kAlwaysKept)) {
      ++kept_;
      return;
    }
    // The front holds the longest of those that had to go.
    if (ranges[0].ms() > ranges[1].ms()) ranges[1] = ranges[0];
    ranges.pop_front();
  }

  SpanIndex& index_;
  const std::string& request_;
  std::optional<Subject> subject_;
  bool watches_op_ = false;
  bool reads_detail_ = false;
  bool in_detail_ = false;
  Period searched_;
  std::string key_;
  std::size_t kept_ = 0;
};

// Ranges that share an id and a start are one request, such as its whole and its wait for a token.
// What one of them knows of its queueing, or of a broken rule, is true of the others.
void join_requests(SpanIndex& index, double limit_ms) {
  std::unordered_multimap<std::size_t, Range> notable;
  for (const auto& [key, series] : index.series) {
    const bool has_limit = index.triggering && index.triggering->series == &series && limit_ms > 0;
    for (Range range : series.ranges) {
      range.broke_rule = has_limit && range.time.ms() > limit_ms;
      if (range.request != 0 && (range.broke_rule || range.queue_ms > 0) &&
          notable.count(range.request) < kAlwaysKept)
        notable.emplace(range.request, range);
    }
  }
  const auto join = [&notable](Range& range) {
    const auto [begin, end] = notable.equal_range(range.request);
    for (auto other = begin; other != end; ++other) {
      const Range& its = other->second;
      range.broke_rule |= its.broke_rule && range.time.widened(kMsNs).contains(its.time);
      if (std::abs(its.time.begin_ns - range.time.begin_ns) < 10 * kMsNs)
        range.queue_ms = std::max(range.queue_ms, its.queue_ms);
    }
  };
  for (auto& [key, series] : index.series) std::ranges::for_each(series.ranges, join);
  if (index.triggering) join(index.triggering->range);
  if (index.requested) join(index.requested->range);
}

// An observation knows no task, but the span of its request that was around it does.
void add_task(const SpanIndex& index, Chosen& chosen) {
  Range& range = chosen.range;
  if (chosen.series->category != Category::kObservation || range.request == 0) return;
  for (const auto& [key, series] : index.series) {
    for (const Range& span : series.ranges) {
      if (series.category == Category::kSpan && span.request == range.request &&
          span.tid == range.tid && span.time.contains(range.time))
        range.number = span.number;
    }
  }
}

}  // namespace

SpanIndex index_spans(Recording& process, const std::string& request) {
  SpanIndex index;
  SpanIndexer indexer(index, request, process);
  process.with_source([&indexer](StoredSource& source) { source.read(indexer); });
  join_requests(index, process.info().trigger.subject.value_or(Subject()).limit_ms);
  if (index.triggering) add_task(index, *index.triggering);
  add_gpu_time(process, index);
  return index;
}

}  // namespace contprof::explain
