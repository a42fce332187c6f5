#include "fr_dump/analysis/explain/pace/change.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "fr_dump/input/common/data_tree.h"
#include "fr_dump/input/frd/reader.h"
#include "fr_dump/model/spill/scratch_file.h"
#include "recorder/event_names.h"
#include "recorder/pace/onset.h"

namespace contprof::explain {
namespace {
namespace changing {

constexpr std::size_t kFewestRanges = 3;

// It gives a kept dump's events in place of what the recording has left of that time.
class EarlierEvents final : public ForwardingSink {
 public:
  EarlierEvents(EventSink& next, std::shared_ptr<const ScratchFile> dump, std::int64_t until_ns)
      : ForwardingSink(next), dump_(std::move(dump)), until_ns_(until_ns) {}

  void begin(const RecordingInfo& info) override {
    next().begin(info);
    next().section(Section::kOverview);
    frd::Reader reader(FileDescriptor(dup(dump_->descriptor())));
    scan(reader, kNoTime, [this](const Event& event) {
      if (event.end_ns <= until_ns_) next().event(event);
    });
  }
  void event(const Event& event) override {
    if (event.end_ns > until_ns_) next().event(event);
  }

 private:
  std::shared_ptr<const ScratchFile> dump_;
  std::int64_t until_ns_;
};

Recording with_earlier(const Recording& process, std::string_view dump, Period time) {
  const auto file = std::make_shared<ScratchFile>();
  file->append(dump);
  return process.through([file, time](EventSink& next, StoredSource& /*source*/) {
    return std::make_unique<EarlierEvents>(next, file, time.end_ns + kSecondNs);
  });
}

// Over many steps the GPU takes as long as the host, and only the latest have their kernels.
std::vector<Range> on_host(std::vector<Range> ranges) {
  for (Range& range : ranges) range.gpu_ms = 0;
  return ranges;
}

pace::Onset onset_in(std::span<const Range> ranges, double usual_ms, double ms) {
  std::vector<pace::Level> levels;
  for (const Range& range : ranges)
    levels.push_back({range.time.begin_ns, range.number, range.ms()});
  return pace::find_onset(levels, usual_ms, ms);
}

void set_onset(const pace::Onset& onset, PaceChange& change) {
  change.since_ns = onset.first.begin;
  change.since_number = onset.first.number;
  change.is_drift = onset.is_drift;
}

std::int64_t time_in(const DataValue& value) {
  return std::clamp<std::int64_t>(value.integer().value_or(0), 0, INT64_MAX / 2);
}

std::optional<PaceChange> change_in(Recording& process, const DataValue& entry,
                                    std::string_view dump, std::int64_t since_ns) {
  const Period healthy{time_in(entry["begin_ns"]), time_in(entry["end_ns"])};
  const bool is_held = process.coverage().lane(Lane::kOverview).covers(healthy);
  PaceChange change{is_held ? process : with_earlier(process, dump, healthy), {}};
  change.has_kept_baseline = !is_held;
  const SpanIndex index = index_spans(change.recording, "");
  const auto named = std::ranges::find_if(index.series, [&entry](const auto& one) {
    return one.second.name == entry["name"].text() &&
           one.second.phase.starts_with(entry["phase"].text()) &&
           traits(one.second.category).name == entry["category"].text();
  });
  if (named == index.series.end()) return std::nullopt;
  const Series& series = named->second;
  const std::vector<Range> before =
      last_few(on_host(ranges_within(series, healthy.widened(kMsNs))));
  std::vector<Range> since =
      on_host(ranges_within(series, {std::max(since_ns, healthy.end_ns), INT64_MAX}));
  if (before.size() < kFewestRanges || since.size() < kFewestRanges) return std::nullopt;
  set_onset({{since_ns, static_cast<std::uint64_t>(time_in(entry["since_number"]))},
             entry["is_drift"].is_true()},
            change);
  change.slow_count = static_cast<double>(since.size());
  // The rule dates a change only to a block, so the first ones may be from before it.
  since.erase(since.begin(), since.begin() + std::ssize(since) / (change.is_drift ? 2 : 4));
  change.subject = group_with_baseline(series, last_few(std::move(since)), before);
  const std::int64_t lasted_ns = process.info().end_ns - since_ns;
  const Period around{std::max(since_ns - lasted_ns / 2, healthy.begin_ns), process.info().end_ns};
  const double ms = mean_ms(change.subject.group);
  if (!change.is_drift && series.size_names.empty() && ms > change.subject.usual_ms &&
      process.coverage().lane(Lane::kOverview).covers({around.begin_ns, since_ns})) {
    const pace::Onset exact =
        onset_in(on_host(ranges_within(series, around)), change.subject.usual_ms, ms);
    if (!exact.is_drift) set_onset(exact, change);
  }
  return change;
}

// Whether both halves of the group are slower, and by five times the error of the means.
bool is_beyond_chance(const SlowSpan& found) {
  const auto variance_of_mean = [](std::span<const Range> ranges) {
    double sum = 0;
    for (std::size_t i = 1; i < ranges.size(); ++i)
      sum += std::pow(ranges[i].ms() - ranges[i - 1].ms(), 2);
    return sum / 2 / std::pow(static_cast<double>(ranges.size()), 2);
  };
  const std::span group(found.group);
  const double extra_ms = mean_ms(group) - found.usual_ms;
  const double least_ms =
      std::min(mean_ms(group.first(group.size() / 2)), mean_ms(group.subspan(group.size() / 2)));
  return extra_ms > 5 * std::sqrt(variance_of_mean(group) + variance_of_mean(found.baseline)) &&
         least_ms - found.usual_ms > extra_ms / 2;
}

}  // namespace changing
}  // namespace

std::optional<PaceChange> read_change(Recording& process, std::optional<std::int64_t> since_ns) {
  const std::map<std::string, std::string> attachments = process.open()->attachments();
  const auto text = attachments.find(std::string(kPaceAttachment));
  if (text == attachments.end()) return std::nullopt;
  try {
    const DataTree tree = read_data(read_from(text->second));
    const std::span entries = tree.root().list();
    const auto worst = std::ranges::max_element(entries, {}, [](const DataValue* entry) {
      const double ratio = (*entry)["ratio"].number().value_or(0);
      return std::tuple(ratio > 0, (*entry)["category"].text() == "step", ratio);
    });
    if (worst == entries.end()) return std::nullopt;
    const DataValue& entry = **worst;
    if (!entry["since_ns"].is_none()) since_ns = changing::time_in(entry["since_ns"]);
    const auto dump = attachments.find(std::string(entry["baseline"].text()));
    if (!since_ns || dump == attachments.end()) return std::nullopt;
    return changing::change_in(process, entry, dump->second, *since_ns);
  } catch (const BadData&) {
    return std::nullopt;
  } catch (const frd::FormatError&) {
    return std::nullopt;
  }
}

std::optional<PaceChange> find_change(Recording& process) {
  constexpr std::size_t kWarmUp = 3;
  constexpr std::size_t kFewestOnEachSide = 12;
  const SpanIndex index = index_spans(process, "");
  const Series* series = index.triggering ? index.triggering->series : main_series(index);
  if (series == nullptr || series->complete_in) return std::nullopt;
  const std::vector<Range> ranges = changing::on_host(ranges_within(*series, kAnyTime));
  if (ranges.size() < kWarmUp + 3 * kFewestOnEachSide) return std::nullopt;
  const auto count = static_cast<std::ptrdiff_t>(
      std::clamp<std::size_t>(ranges.size() / 6, kFewestOnEachSide, 256));
  const auto first = ranges.begin() + kWarmUp;
  const std::vector<Range> early = last_few({first, first + count});
  PaceChange change{
      process, group_with_baseline(*series, last_few({ranges.end() - count, ranges.end()}), early)};
  const SlowSpan& found = change.subject;
  const double ms = mean_ms(found.group);
  // Nobody asked about less, which comes and goes on a busy machine.
  const double least = index.triggering ? 1.1 : 1.25;
  if (ms < least * found.usual_ms || !found.unlikeness.empty() ||
      !changing::is_beyond_chance(found))
    return std::nullopt;
  changing::set_onset(changing::onset_in(std::span(ranges).subspan(kWarmUp), found.usual_ms, ms),
                      change);
  change.slow_count = static_cast<double>(std::ranges::count_if(
      ranges, [&change](const Range& one) { return one.time.begin_ns >= change.since_ns; }));
  const double seconds = Period{change.since_ns, ranges.back().time.end_ns}.seconds();
  if (change.slow_count < 2 * kFewestOnEachSide || seconds < 3) return std::nullopt;
  // Samples are sparse, so all of the slow ones are used if they are like the last.
  const std::vector<Range> slow =
      last_few({ranges.end() - static_cast<std::ptrdiff_t>(change.slow_count), ranges.end()});
  if (!change.is_drift && slow.size() > found.group.size() &&
      std::abs(mean_ms(slow) - ms) < 0.1 * (ms - found.usual_ms)) {
    change.subject = group_with_baseline(*series, slow, early);
  }
  // A shift may have come within the first ones.
  const auto healthy = std::ranges::count_if(
      found.baseline, [&change](const Range& one) { return one.time.begin_ns < change.since_ns; });
  if (!change.is_drift && healthy < std::ssize(found.baseline)) {
    if (healthy < std::ptrdiff_t{changing::kFewestRanges}) return std::nullopt;
    std::vector<Range> before = found.baseline;
    std::erase_if(before,
                  [&change](const Range& one) { return one.time.begin_ns >= change.since_ns; });
    change.subject = group_with_baseline(*series, found.group, before);
  }
  return change;
}

}  // namespace contprof::explain
