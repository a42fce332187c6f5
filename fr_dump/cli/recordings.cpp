#include "fr_dump/cli/recordings.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "fr_dump/cli/terminal.h"
#include "fr_dump/input/discovery.h"
#include "fr_dump/input/frd/merged.h"
#include "fr_dump/model/wording.h"
#include "fr_dump/select/selection.h"

namespace contprof::cli {
namespace {

std::vector<std::string> with_members(const std::vector<std::string>& paths,
                                      std::vector<std::string>& warnings) {
  std::vector<std::string> all;
  for (const std::string& path : paths) {
    const bool is_stream = kind_of(path) == InputKind::kStreamFile;
    const std::vector<std::string> members =
        is_stream ? std::vector{path} : frd::members_of(path, warnings);
    all.insert(all.end(), members.begin(), members.end());
  }
  return all;
}

std::string outside_of(Period time) {
  if (time.begin_ns == kAllTime.begin_ns) return "all after " + exact_time(time.end_ns);
  if (time.end_ns == kAllTime.end_ns) return "all before " + exact_time(time.begin_ns);
  return "all before " + exact_time(time.begin_ns) + " and after " + exact_time(time.end_ns);
}

void leave_out(std::vector<Recording>& processes, const std::string& sentence) {
  for (Recording& process : processes) process = process.through({}, sentence);
}

}  // namespace

Recordings::Recordings(const std::vector<std::string>& paths, const Arguments& arguments)
    : arguments_(arguments), progress_(paths), files_(with_members(paths, warnings_)) {
  if (arguments.range.is_given()) range_ = arguments.range.resolve([&] { return files_.times(); });
  unfiltered_ = cut_to(range_);
  select_time();
  processes_ = before_filter_;
  const std::string filter_flags = arguments.selection.filter_flags();
  if (filter_flags.empty()) return;
  if (arguments.explain) {
    warnings_.push_back("an explanation needs every event, so it ignores" + filter_flags);
    return;
  }
  filter_.emplace(arguments.selection);
  matches_nothing_ = !filter_->passes_any(before_filter_);
  if (matches_nothing_ && !arguments.diff) refuse_no_match();
  for (Recording& process : processes_) process = filter_->applied_to(process);
}

std::vector<Recording> Recordings::cut_to(std::optional<Period> time) {
  if (time) {
    const Period within = range_.value_or(kAllTime);
    time = {std::max(time->begin_ns, within.begin_ns), std::min(time->end_ns, within.end_ns)};
  }
  std::vector<Recording> processes = of_ranks(files_.processes(time));
  if (time) leave_out(processes, outside_of(*time));
  progress_.watch(processes);
  return processes;
}

std::vector<Recording> Recordings::of_ranks(std::vector<Recording> processes) {
  const std::vector<select::RankRange> wanted =
      select::parse_ranks_flag(arguments_.selection.ranks);
  if (wanted.empty()) return processes;
  const std::string flags = select::as_flags("--rank", arguments_.selection.ranks);
  std::set<std::uint32_t> present;
  for (const Recording& process : processes) {
    if (process.info().rank) present.insert(process.info().rank->rank);
  }
  const std::string there_is = present.empty()
                                   ? "no process here is a rank of a distributed job"
                                   : "this has " + ranks_text({present.begin(), present.end()});
  const std::size_t others = std::erase_if(processes, [&wanted](const Recording& process) {
    const std::optional<RankInfo>& place = process.info().rank;
    return !place ||
           std::ranges::none_of(wanted, [&](auto range) { return range.has(place->rank); });
  });
  if (processes.empty()) throw std::runtime_error("nothing matches" + flags + "; " + there_is);
  for (const select::RankRange range : wanted) {
    const auto first = present.lower_bound(range.first);
    if (first != present.end() && range.has(*first)) continue;
    warnings_.push_back(fmt::format("there is no rank {}; {}", range.first, there_is));
  }
  if (others != 0) {
    leave_out(processes, fmt::format("{} other {}, by{}", others,
                                     others == 1 ? "process" : "processes", flags));
  }
  return processes;
}

void Recordings::select_time() {
  const select::Selection& selection = arguments_.selection;
  const bool cuts_to_request = selection.request && !arguments_.explains_request();
  if (cuts_to_request || (selection.request && selection.around)) {
    request_ = select::find_request(unfiltered_, clock(), *selection.request);
  }
  if (selection.around) {
    const Period time = request_
                            ? request_->time
                            : select::Focus::of_trigger(unfiltered_.front().info(), clock()).time;
    // A dump's times are rounded, and the slow span must stay whole.
    const std::int64_t units = selection.around_ns() / frd::kTimeUnitNs;
    const std::int64_t margin_ns = std::max<std::int64_t>(units, 1) * frd::kTimeUnitNs;
    before_filter_ = cut_to(time.widened(margin_ns));
  } else if (cuts_to_request) {
    before_filter_ = select::only_request(
        *request_, unfiltered_, clock(), [this](Period time) { return cut_to(time); },
        "what does not belong to --request " + shell_quoted(*selection.request));
  } else {
    before_filter_ = unfiltered_;
  }
}

select::Focus Recordings::focus() const {
  if (request_) return {request_->time, {request_->time.end_ns, request_->time.end_ns}};
  return select::Focus::of_trigger(processes_.front().info(), clock());
}

std::string Recordings::flags() const {
  return (range_ ? select::as_arguments(*range_) : "") + arguments_.selection.flags();
}

void Recordings::refuse_no_match() { filter_->refuse(before_filter_); }

void Recordings::tell_warnings(bool of_ranks) {
  std::set<std::string> told;
  const auto warn_once = [&told](const std::string& warning) {
    if (told.insert(warning).second) warn(warning);
  };
  std::ranges::for_each(warnings_, warn_once);
  std::ranges::for_each(files_.warnings(), warn_once);
  for (const std::span<Recording> group : {processes(), unfiltered()}) {
    for (const Recording& process : group) {
      if (!of_ranks && process.info().rank) continue;
      for (const std::string& warning : process.warnings()) {
        warn_once((unfiltered_.size() > 1 ? process.path() + ": " : "") + warning);
      }
    }
  }
  if (filter_ && !arguments_.diff) std::ranges::for_each(filter_->unused_terms(), warn_once);
}

}  // namespace contprof::cli
