#include "fr_dump/select/event_filter.h"

#include <algorithm>
#include <unordered_map>

#include "fr_dump/model/stage.h"
#include "fr_dump/select/criteria.h"
#include "fr_dump/select/flag_values.h"
#include "fr_dump/select/inventory.h"
#include "fr_dump/select/left_out.h"
#include "fr_dump/select/unselected_gap.h"

namespace contprof::selecting {
namespace {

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

class FilterStage final : public Stage {
 public:
  FilterStage(EventSink& next, Criteria& criteria, const RecordingInfo& info,
              const Launches& launches)
      : Stage(next),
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

Process EventFilter::applied_to(const Process& process) const {
  const auto launches = std::make_shared<std::optional<Launches>>();
  return wrapped(process, std::string(kFilteredOut) + criteria_->flags,
                 [criteria = criteria_, launches](EventSink& next, StoredSource& source) {
                   if (!*launches) *launches = launches_in(source, *criteria);
                   return std::make_unique<FilterStage>(next, *criteria, source.info(), **launches);
                 });
}

bool EventFilter::passes_any(std::span<Process> unfiltered) const {
  struct Passed : std::exception {};
  try {
    for (const Process& process : unfiltered) {
      scan(*applied_to(process).opener()(), kAnyTime, [this](const Event&) {
        if (criteria_->used_categories != 0) throw Passed();  // else it is only a gap
      });
    }
  } catch (const Passed&) {
    return true;
  }
  return false;
}

void EventFilter::refuse(std::span<Process> unfiltered) const {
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

}  // namespace contprof::selecting
