// Finds a request. request_share.cpp decides what belongs to it.
#include "fr_dump/select/request.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "fr_dump/model/stage.h"
#include "fr_dump/select/flag_values.h"
#include "recorder/args.h"

namespace contprof::selecting {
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

void Periods::tidy() {
  std::ranges::sort(periods_, {}, &Period::begin_ns);
  std::vector<Period> joined;
  for (const Period& next : periods_) {
    if (joined.empty() || !joined.back().meets(next)) joined.push_back(next);
    joined.back().end_ns = std::max(joined.back().end_ns, next.end_ns);
  }
  periods_ = std::move(joined);
}

void Periods::shift(std::int64_t ns) {
  for (Period& period : periods_) period = {period.begin_ns + ns, period.end_ns + ns};
}

const Period* Periods::first_until(std::int64_t ns) const {
  const auto found = std::ranges::lower_bound(periods_, ns, {}, &Period::end_ns);
  return found != periods_.end() ? &*found : nullptr;
}

bool Periods::meets(Period time) const {
  const Period* first = first_until(time.begin_ns);
  return first != nullptr && first->meets(time);
}

bool Periods::covers(Period time) const {
  const Period* first = first_until(time.end_ns);
  return first != nullptr && first->begin_ns <= time.begin_ns;
}

bool Periods::has_one_within(Period time) const {
  const auto first = std::ranges::lower_bound(periods_, time.begin_ns, {}, &Period::begin_ns);
  return first != periods_.end() && first->end_ns <= time.end_ns;
}

std::string request_id_of(const Event& event) {
  std::string id;
  const bool can_have_one = event.category == Category::kMark ||
                            (traits(event.category).timed && event.category != Category::kOp);
  if (!can_have_one || event.args.empty()) return id;
  for_each_arg(event.args, [&id](std::string_view key, const ArgValue& value) {
    if (key != "id" && (key != "request_id" || !id.empty())) return;
    if (const auto* text = std::get_if<std::string_view>(&value)) id = *text;
    if (const auto* number = std::get_if<std::int64_t>(&value)) id = std::to_string(*number);
  });
  return id;
}

Request find_request(std::span<Process> processes, const InputClock& clock, const std::string& id) {
  Request request{{id}, kNoTime, {}};
  SlowestIds others;
  bool has_span = false;
  const auto look = [&](const RecordingInfo& process, const Event& event) {
    const std::string own = request_id_of(event);
    if (own.empty()) return;
    if (own != id) return others.add(own, event.end_ns - event.start_ns);
    const Period time = clock.from_own(process, {event.start_ns, event.end_ns});
    request.time = {std::min(request.time.begin_ns, time.begin_ns),
                    std::max(request.time.end_ns, time.end_ns)};
    if (const auto alias = text_arg(event.args, "engine_id"); !alias.empty()) {
      request.ids.emplace(alias);
    }
    if (event.category == Category::kMark) return;
    has_span = true;
    request.periods.add(time);
    request.is_spread = request.is_spread || (event.flags & kOverlapping) != 0 ||
                        (event.category == Category::kSpan && event.number != 0);
  };
  // Only the short spans of a busy name are in the detail, which is most of a recording.
  for (const Period detail : {kNoTime, kAnyTime}) {
    if (has_span) break;
    for (Process& process : processes) {
      scan(process, detail, [&](const Event& event) { look(process.info(), event); });
    }
  }
  if (request.time.begin_ns > request.time.end_ns) {
    throw std::runtime_error("no request has the id " + shell_quoted(id) + "; " + others.text());
  }
  if (!has_span) {
    request.periods.add(request.time);
    request.is_spread = true;
  }
  request.periods.tidy();
  return request;
}

}  // namespace contprof::selecting
