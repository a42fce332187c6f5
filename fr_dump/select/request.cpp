// Finds a request. request_scope.cpp decides what belongs to it.
#include "fr_dump/select/request.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "base/text.h"
#include "fr_dump/model/conventions.h"
#include "fr_dump/model/wording.h"

namespace contprof::select {
namespace {

// For the error that says which ids there are.
class SlowestIds {
 public:
  void add(const std::string& id, std::int64_t ns) {
    constexpr std::size_t kMostKept = 8;
    std::int64_t& longest = longest_[id];
    longest = std::max(longest, ns);
    if (longest_.size() <= kMostKept) return;
    longest_.erase(std::min_element(longest_.begin(), longest_.end(), is_quicker));
  }

  std::string text() const {
    if (longest_.empty()) {
      return "no span has an id; give them one, as in contprof.span(\"request\", id=...)";
    }
    std::vector<std::pair<std::string, std::int64_t>> sorted(longest_.begin(), longest_.end());
    std::stable_sort(sorted.rbegin(), sorted.rend(), is_quicker);
    std::vector<std::string> items;
    for (const auto& [id, ns] : sorted) {
      items.push_back(fmt::format("{} ({})", id, format_seconds(static_cast<double>(ns) / 1e9)));
    }
    return "the slowest are " + listed(items, items.size());
  }

 private:
  static bool is_quicker(const std::pair<std::string, std::int64_t>& a,
                         const std::pair<std::string, std::int64_t>& b) {
    return a.second < b.second;
  }

  std::map<std::string, std::int64_t> longest_;
};

}  // namespace

Request find_request(std::span<Recording> processes, const JobClock& clock, const std::string& id) {
  Request request{{id}, kNoTime, {}};
  std::set<std::string> main_ids{id};
  SlowestIds others;
  bool has_span = false;
  const auto note = [&](const RecordingInfo& process, const Event& event) {
    const RequestIds ids(event);
    if (ids.main().empty()) return;
    if (ids.has(id)) main_ids.insert(ids.main());
    if (!main_ids.contains(ids.main())) return others.add(ids.main(), time_of(event).ns());
    const Period time = clock.to_job(process, time_of(event));
    request.time = request.time.hull(time);
    for (const std::string& alias : ids.by_key) {
      if (!alias.empty()) request.ids.insert(alias);
    }
    if (event.category == Category::kMark) return;
    has_span = true;
    request.periods.add(time);
    request.is_spread = request.is_spread || (event.flags & kOverlapping) != 0 ||
                        (event.category == Category::kSpan && event.number != 0);
  };
  const auto search = [&](Period detail) {
    for (Recording& process : processes) {
      scan(process, detail, [&](const Event& event) { note(process.info(), event); });
    }
  };
  // Only the short spans of a busy name are in the detail, which is most of a recording.
  for (const Period detail : {kNoTime, kAnyTime}) {
    if (has_span) break;
    search(detail);
    // Events that have only its main id may have gone by before that was known.
    if (main_ids.size() > 1) search(detail);
  }
  if (request.time.begin_ns > request.time.end_ns) {
    throw std::runtime_error("no request has the id " + shell_quoted(id) + "; " + others.text());
  }
  if (!has_span) {
    request.periods.add(request.time);
    request.is_spread = true;
  }
  request.periods.normalize();
  return request;
}

}  // namespace contprof::select
