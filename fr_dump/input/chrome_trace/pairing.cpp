#include "fr_dump/input/chrome_trace/pairing.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "fr_dump/input/chrome_trace/event_args.h"

namespace contprof::kineto {
namespace {

constexpr std::size_t kMostBeginsSearched = 64;
constexpr std::size_t kBytesPerBegin = 128;

// An end's arguments replace those of its beginning.
std::string_view merged_args(std::string_view first, std::string_view last, ArgsPacker& merged) {
  if (last.empty()) return first;
  std::set<std::string_view> keys;
  merged.clear();
  for (const std::string_view args : {last, first}) {
    for_each_arg(args, [&](std::string_view key, const ArgValue& value) {
      if (keys.insert(key).second) merged.add(key, value);
    });
  }
  return merged.bytes();
}

}  // namespace

Sorter::Key by_time_of_edge(const Head& edge) {
  return {edge.start_ns, static_cast<std::int64_t>(edge.order), 0, 0};
}

std::uint64_t pair_edges(Sorter& edges, std::int64_t end_ns, std::size_t most_bytes,
                         const RecordVisitor& emit) {
  std::map<std::uint64_t, std::vector<std::string>> begun;
  std::size_t bytes = 0;
  std::uint64_t unmatched = 0;
  ArgsPacker args;
  const auto close = [&emit](Record range, std::int64_t ns) {
    range.head.role = Role::kWhole;
    range.head.end_ns = ns;
    emit(range);
  };
  edges.drain([&](const Record& edge) {
    std::vector<std::string>& stack = begun[edge.head.pair];
    if (edge.head.role == Role::kBegin) {
      stack.emplace_back().reserve(edge.size());
      edge.append_to(stack.back());
      bytes += edge.size() + kBytesPerBegin;
      if (bytes <= most_bytes) return;
      throw BadTrace("its B events that have no E yet take more than " + format_bytes(most_bytes) +
                     " at one time, which is the limit; check that its writer ends them");
    }
    // As in Perfetto, an end that has a name closes only a range of that name.
    const auto last =
        stack.rbegin() + static_cast<std::ptrdiff_t>(std::min(stack.size(), kMostBeginsSearched));
    const auto match = std::find_if(stack.rbegin(), last, [&edge](const std::string& begin) {
      return edge.name.empty() || Record::at(begin.data()).name == edge.name;
    });
    if (match == last) {
      ++unmatched;
    } else {
      Record range = Record::at(match->data());
      bytes -= range.size() + kBytesPerBegin;
      if (range.head.category != Category::kCudaCall) {
        range.args = merged_args(range.args, edge.args, args);
      }
      close(range, edge.head.start_ns);
      stack.erase(std::prev(match.base()));
    }
    if (stack.empty()) begun.erase(edge.head.pair);
  });
  for (const auto& [pair, stack] : begun) {
    for (const std::string& begin : stack) {
      Record range = Record::at(begin.data());
      range.head.flags |= kUnfinished;
      close(range, end_ns);
    }
  }
  return unmatched;
}

}  // namespace contprof::kineto
