#include "fr_dump/select/inventory.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/quantities.h"
#include "base/text.h"
#include "fr_dump/model/stage.h"
#include "fr_dump/select/flag_values.h"
#include "recorder/args.h"

namespace contprof::selecting {
namespace {

// Counts how often each value occurs, for a bounded number of values.
class ValueCounts {
 public:
  void add(std::string_view value, std::uint64_t count = 1) {
    constexpr std::size_t kMostValues = 16384;
    if (counts_.size() >= kMostValues && !counts_.contains(value)) return;
    find_or_make(counts_, value, [] { return std::uint64_t{0}; }) += count;
  }

  std::vector<std::string> commonest_first() const {
    std::vector<std::string> values;
    for (const auto& [value, count] : counts_) values.push_back(value);
    std::sort(values.begin(), values.end(), [this](const std::string& a, const std::string& b) {
      return std::tie(counts_.at(b), a) < std::tie(counts_.at(a), b);
    });
    return values;
  }

 private:
  StringMap<std::uint64_t> counts_;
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

}  // namespace

std::string what_there_is(std::span<Process> processes, Criteria& criteria) {
  Inventory found;
  for (Process& process : processes) {
    process.with_source([&](StoredSource& source) { found.add(source, criteria); });
  }
  return nearest_miss(found, criteria) +
         (found.gap.empty() ? "" : "; the recording has gaps: " + found.gap);
}

}  // namespace contprof::selecting
