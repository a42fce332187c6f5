#include "fr_dump/analysis/explain/memory/holders.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "fr_dump/model/wording.h"

namespace contprof::explain {
namespace {
namespace holding {

// Those with no stack are told apart by their libraries.
CodeLine key_of(const Holder& holder) {
  return holder.path.lines.empty() ? CodeLine{{}, holder.library} : holder.path.lines.front();
}

// Sums those that have the same key, and keeps the rest of the largest.
std::vector<Holder> merged(std::vector<Holder> holders, bool by_line) {
  const auto size = [](const Holder& one) { return std::pair(one.grown, one.bytes); };
  std::ranges::stable_sort(holders, std::greater(), size);
  std::map<CodeLine, std::size_t> places;
  std::vector<Holder> sums;
  for (Holder& one : holders) {
    CodeLine key = key_of(one);
    const std::uint32_t line = by_line ? key.line : std::exchange(key.line, 0);
    const auto [place, is_new] = places.try_emplace(key, sums.size());
    if (is_new) sums.push_back({std::move(one.path), one.library, {}});
    Holder& sum = sums[place->second];
    if (is_new || (!by_line && one.bytes > sum.bytes / 10)) sum.lines.push_back(line);
    sum.bytes += one.bytes;
    sum.grown += one.grown;
  }
  std::ranges::stable_sort(sums, std::greater(), size);
  return sums;
}

// The slope of the least-squares line, in bytes a period.
double slope_of(std::span<const std::int64_t> lows) {
  const double middle = static_cast<double>(lows.size() - 1) / 2;
  double products = 0;
  double squares = 0;
  for (std::size_t i = 0; i < lows.size(); ++i) {
    const double x = static_cast<double>(i) - middle;
    products += x * static_cast<double>(lows[i]);
    squares += x * x;
  }
  return products / squares;
}

}  // namespace holding
}  // namespace

std::string size_text(double bytes) {
  return format_bytes(static_cast<std::uint64_t>(bytes > 0 ? std::min(bytes, 1e18) : 0));
}

CodePath path_of(std::span<const OwnedFrame> stack) {
  std::vector<Frame> frames;
  for (const OwnedFrame& frame : stack) {
    // A comprehension is part of the function around it.
    const bool is_inner =
        frame.function.ends_with("comp>") || frame.function.ends_with("<genexpr>");
    if (!is_inner || frames.empty() || frames.back().file != frame.file)
      frames.push_back({frame.function, frame.file, frame.line});
  }
  return CodePath(frames);
}

std::string Holder::place() const {
  if (path.lines.empty()) return "allocated on a thread with no Python stack";
  std::vector<std::string> numbers;
  for (const std::uint32_t line : lines) numbers.push_back(std::to_string(line));
  const CodeLine& at = path.lines.front();
  return fmt::format("allocated in {} ({}:{})", short_text(at.function),
                     short_text(base_name(at.file)), listed(numbers, 3));
}

std::string Holder::what() const {
  if (library.empty()) return {};
  if (library == "python") return "Python objects";
  if (library.starts_with("libc10")) return "tensors";
  if (library.starts_with("_multiarray_umath")) return "NumPy arrays";
  if (library.starts_with("libstdc++")) return "native C++ objects";
  return "native blocks of " + short_text(library);
}

std::vector<Holder> holders_among(std::span<const memory::HeapSite> sites) {
  std::vector<Holder> holders;
  for (const memory::HeapSite& site : sites)
    holders.push_back({path_of(site.stack), site.library, {}, static_cast<double>(site.bytes)});
  return holding::merged(holding::merged(std::move(holders), /*by_line=*/true), /*by_line=*/false);
}

std::vector<Holder> growing_holders(const memory::HeapProfile& heap, const memory::Growth& growth) {
  const std::int64_t from = std::max(heap.begin_ns, growth.begin_ns);
  const std::int64_t to = std::min(heap.end_ns, growth.end_ns);
  if (to - from < memory::kSecond / 4 || heap.period_ns == 0) return {};
  const auto periods = [&heap](std::int64_t ns) {
    return static_cast<double>(ns) / static_cast<double>(heap.period_ns);
  };
  // In the first period, all that is in steady use replaces what was allocated unseen.
  const std::size_t first = (from - heap.begin_ns) / heap.period_ns + 1;
  const double whole = periods(growth.end_ns - growth.begin_ns);
  std::vector<Holder> holders;
  for (const memory::HeapSite& site : heap.sites) {
    const std::size_t last =
        std::min<std::size_t>((to - heap.begin_ns) / heap.period_ns + 1, site.lows.size());
    const auto bytes = static_cast<double>(site.bytes);
    const double slope = last >= first + 3
                             ? holding::slope_of(std::span(site.lows).subspan(first, last - first))
                             : bytes / periods(to - heap.begin_ns);
    const double unseen = std::max(slope, 0.0) * (whole - periods(to - from));
    const double held = std::max(bytes, std::min(bytes + unseen, growth.bytes));
    holders.push_back({path_of(site.stack), site.library, {}, held, std::min(slope * whole, held)});
  }
  holders = holding::merged(std::move(holders), /*by_line=*/true);
  std::erase_if(holders, [&](const Holder& one) { return one.grown < one.bytes / 8; });
  return holding::merged(std::move(holders), /*by_line=*/false);
}

}  // namespace contprof::explain
