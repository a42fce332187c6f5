#include "fr_dump/select/event_filter.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <string>
#include <tuple>
#include <unordered_map>

#include "base/text.h"
#include "fr_dump/model/conventions.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/model/totals_by_name.h"
#include "fr_dump/select/matchers.h"
#include "fr_dump/select/selection.h"
#include "recorder/args.h"

namespace contprof::select {
namespace {

class ValueCounts {
 public:
  void add(std::string_view value, std::uint64_t count = 1) { counts_.at(value, 0).count += count; }

  std::vector<std::string> commonest_first() const {
    std::vector<Timing> rows = counts_.rows();
    std::ranges::sort(rows, [](const Timing& a, const Timing& b) {
      return std::tie(b.count, a.name) < std::tie(a.count, b.name);
    });
    std::vector<std::string> values;
    for (Timing& row : rows) values.push_back(std::move(row.name));
    return values;
  }

 private:
  TotalsByName<> counts_;
};

struct Inventory {
  ValueCounts threads;
  ValueCounts categories;
  ValueCounts names;
  bool has_thread = false;
  bool has_category = false;
  bool has_name = false;
  std::string gap;               // the name of one that could hide a match
  std::int64_t longest_ns = -1;  // of those with a chosen category and name

  void add(StoredSource& source, Criteria& criteria);
};

void Inventory::add(StoredSource& source, Criteria& criteria) {
  std::map<std::pair<bool, std::uint32_t>, std::uint64_t> tracks;
  KernelNames kernels;
  scan(source, kAnyTime, [&](const Event& event) {
    const bool on_device = is_on_device(event.category);
    ++tracks[{on_device, event.tid}];
    const std::string_view own =
        event.category == Category::kImported ? text_arg(event.args, "cat") : "";
    categories.add(own.empty() ? traits(event.category).name : own);
    if (!event.name.empty()) names.add(on_device ? kernels.readable(event.name) : event.name);
    const bool by_category =
        criteria.categories.terms().empty() || criteria.categories.match(event) != 0;
    const bool by_name = criteria.names.terms().empty() || criteria.names.match(event) != 0;
    if (event.category == Category::kGap && criteria.is_hidden_by(event)) gap = event.name;
    has_category = has_category || by_category;
    has_name = has_name || by_name;
    if (by_category && by_name) longest_ns = std::max(longest_ns, event.end_ns - event.start_ns);
  });
  const RecordingInfo& info = source.info();
  for (const auto& [track, count] : tracks) {
    const auto [is_stream, tid] = track;
    const auto name = info.threads.find(tid);
    threads.add(is_stream                    ? fmt::format("stream {}", tid)
                : name != info.threads.end() ? fmt::format("{} ({})", name->second, tid)
                                             : std::to_string(tid),
                count);
    has_thread =
        has_thread || criteria.threads.terms().empty() ||
        (is_stream ? criteria.threads.of_stream(tid) : criteria.threads.of_thread(info, tid)) != 0;
  }
}

std::string names_like(const std::vector<std::string>& names,
                       const std::vector<std::string>& terms) {
  std::vector<std::string> loose;
  for (const std::string& term : terms) loose.push_back("*" + term + "*");
  const Wildcards alike(loose, /*ignores_case=*/true);
  std::vector<std::string> found;
  for (const std::string& name : names) {
    if (alike.match(name) != 0) found.push_back(name);
  }
  return (found.empty() ? "the commonest names are " + listed(names, 8)
                        : "names like it are " + listed(found, 8)) +
         " (a name must match whole, and * stands for any text)";
}

std::string nearest_miss(const Inventory& found, const Criteria& criteria) {
  const std::vector<std::string> categories = found.categories.commonest_first();
  if (categories.empty()) return "there are no events at all";
  if (!found.has_thread) return "the threads are " + listed(found.threads.commonest_first(), 16);
  if (!found.has_category) return "the categories are " + listed(categories, 32);
  if (!found.has_name) return names_like(found.names.commonest_first(), criteria.names.terms());
  if (found.longest_ns >= 0 && found.longest_ns < criteria.min_ns) {
    return "the longest lasts " + format_seconds(static_cast<double>(found.longest_ns) / 1e9);
  }
  return "each flag matches something, but no event passes them all";
}

// For a selection that matches nothing: the threads, categories or names that would match.
std::string what_there_is(std::span<Recording> processes, Criteria& criteria) {
  Inventory found;
  for (Recording& process : processes) {
    process.with_source([&](StoredSource& source) { found.add(source, criteria); });
  }
  return nearest_miss(found, criteria) +
         (found.gap.empty() ? "" : "; the recording has gaps: " + found.gap);
}

// The correlation ids of the calls that the chosen threads made, sorted.
using Launches = std::vector<std::uint32_t>;

class ChosenThreads {
 public:
  ChosenThreads(const ThreadMatcher& matcher, const RecordingInfo& info)
      : matcher_(matcher), info_(info) {}

  Matches match(const Event& event) {
    constexpr std::size_t kMostKnown = 65536;
    const bool is_stream = is_on_device(event.category);
    if (known_.size() > kMostKnown) known_.clear();
    const auto [found, is_new] =
        known_.try_emplace(std::uint64_t{event.tid} << 1 | (is_stream ? 1 : 0));
    if (is_new) {
      found->second =
          is_stream ? matcher_.of_stream(event.tid) : matcher_.of_thread(info_, event.tid);
    }
    return found->second;
  }

 private:
  const ThreadMatcher& matcher_;
  const RecordingInfo& info_;
  std::unordered_map<std::uint64_t, Matches> known_;
};

Launches launches_in(StoredSource& source, const Criteria& criteria) {
  Launches launches;
  if (criteria.threads.terms().empty() || !criteria.allows_any(is_on_device)) return launches;
  ChosenThreads threads(criteria.threads, source.info());
  scan(source, kAnyTime, [&](const Event& event) {
    if (event.category != Category::kCudaCall || threads.match(event) == 0) return;
    launches.push_back(static_cast<std::uint32_t>(event.number));
  });
  std::sort(launches.begin(), launches.end());
  return launches;
}

class FilterStage final : public ForwardingSink {
 public:
  FilterStage(EventSink& next, Criteria& criteria, const RecordingInfo& info,
              const Launches& launches)
      : ForwardingSink(next),
        criteria_(criteria),
        threads_(criteria.threads, info),
        launches_(launches),
        needs_detail_(criteria.allows_any(
            [](Category category) { return traits(category).placement != Placement::kOverview; })),
        keeps_instants_(!criteria.categories.terms().empty()) {}

  bool wants(Section section, std::int64_t begin_ns, std::int64_t end_ns) const override {
    const bool is_too_short = !keeps_instants_ && end_ns - criteria_.min_ns < begin_ns;
    if (section == Section::kDetail && (!needs_detail_ || is_too_short)) return false;
    return next().wants(section, begin_ns, end_ns);
  }

  void event(const Event& event) override {
    if (event.category == Category::kGap) return take_gap(event);
    if (passes(event)) next().event(event);
  }

 private:
  // Without it, a time that was not recorded would look idle.
  void take_gap(Event gap) {
    if (is_unselected_gap(gap)) gap.args.remove_suffix(kUnselected.size());
    if (passes(gap)) return next().event(gap);
    if (!criteria_.is_hidden_by(gap)) return;
    const std::string marked = std::string(gap.args).append(kUnselected);
    gap.args = marked;
    next().event(gap);
  }

  bool passes(const Event& event) {
    if (event.end_ns - event.start_ns < criteria_.min_ns && !is_wanted_instant(event)) return false;
    Criteria& all = criteria_;
    const Matches category =
        all.categories.terms().empty() ? kOtherMatch : all.categories.match(event);
    if (category == 0) return false;
    const Matches thread = all.threads.terms().empty() ? kOtherMatch : match_thread(event);
    if (thread == 0) return false;
    const Matches name = all.names.terms().empty() ? kOtherMatch : all.names.match(event);
    if (name == 0) return false;
    all.used_categories |= category;
    all.used_threads |= thread;
    all.used_names |= name;
    return true;
  }

  // Someone who asks for counters by their category does not want a duration to rule them out.
  bool is_wanted_instant(const Event& event) const {
    return keeps_instants_ &&
           (event.category == Category::kCounter || event.category == Category::kMark ||
            event.category == Category::kNativeStack);
  }

  Matches match_thread(const Event& event) {
    const bool was_launched = is_on_device(event.category) &&
                              std::binary_search(launches_.begin(), launches_.end(),
                                                 static_cast<std::uint32_t>(event.number));
    return threads_.match(event) | (was_launched ? kOtherMatch : 0);
  }

  Criteria& criteria_;
  ChosenThreads threads_;
  const Launches& launches_;
  bool needs_detail_;
  bool keeps_instants_;
};

}  // namespace

EventFilter::EventFilter(const Selection& selection)
    : criteria_(std::make_shared<Criteria>(selection)) {}

Recording EventFilter::applied_to(const Recording& process) const {
  const auto launches = std::make_shared<std::optional<Launches>>();
  return process.through(
      [criteria = criteria_, launches](EventSink& next, StoredSource& source) {
        if (!*launches) *launches = launches_in(source, *criteria);
        return std::make_unique<FilterStage>(next, *criteria, source.info(), **launches);
      },
      "events that do not match" + criteria_->flags, /*is_filter=*/true);
}

bool EventFilter::passes_any(std::span<Recording> unfiltered) const {
  struct Passed : std::exception {};
  try {
    for (const Recording& process : unfiltered) {
      scan(*applied_to(process).open(), kAnyTime, [this](const Event&) {
        if (criteria_->used_categories != 0) throw Passed();  // else it is only a gap
      });
    }
  } catch (const Passed&) {
    return true;
  }
  return false;
}

void EventFilter::refuse(std::span<Recording> unfiltered) const {
  const std::string message =
      "nothing matches" + criteria_->flags + "; " + what_there_is(unfiltered, *criteria_);
  if (!criteria_->categories.unknown().empty()) throw BadSelection(message);
  throw std::runtime_error(message);
}

std::vector<std::string> EventFilter::unused_terms() const {
  std::vector<std::string> warnings;
  const auto add = [&](std::string_view flag, std::span<const std::string> terms, Matches used) {
    for (std::size_t i = 0; i < terms.size() && terms.size() > 1; ++i) {
      if ((used & match_of_term(i)) != 0 || match_of_term(i) == kOtherMatch) continue;
      warnings.push_back("nothing that was selected matches" + as_flags(flag, terms.subspan(i, 1)));
    }
  };
  add("--thread", criteria_->threads.terms(), criteria_->used_threads);
  add("--category", criteria_->categories.terms(), criteria_->used_categories);
  add("--name", criteria_->names.terms(), criteria_->used_names);
  return warnings;
}

}  // namespace contprof::select
