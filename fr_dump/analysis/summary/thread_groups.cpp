#include <algorithm>
#include <array>
#include <tuple>

#include "fr_dump/analysis/summary/threads.h"

namespace contprof {
namespace {

// Where the standard library's threads wait for work.
bool looks_idle(const ThreadView& thread) {
  constexpr std::array<std::string_view, 5> kFiles{
      "(threading.py:", "(queue.py:", "(thread.py:", "(selectors.py:", "(connection.py:"};
  return !thread.python.empty() && std::any_of(kFiles.begin(), kFiles.end(), [&](auto file) {
    return thread.python.front().find(file) != std::string_view::npos;
  });
}

auto likeness(const ThreadView& thread) {
  return std::tie(thread.in_trouble, thread.holds_gil, thread.on_cpu, thread.state, thread.syscall,
                  thread.python, thread.native);
}

bool goes_before(const ThreadView& a, const ThreadView& b) {
  if (likeness(a) != likeness(b)) return likeness(a) < likeness(b);
  return std::ranges::lexicographical_compare(a.open, b.open, {}, &OpenWork::name, &OpenWork::name);
}

}  // namespace

void group_threads(std::vector<ThreadView>& threads, std::uint32_t pid) {
  std::stable_sort(threads.begin(), threads.end(),
                   [](auto& a, auto& b) { return a.there_ms > b.there_ms; });
  std::stable_sort(threads.begin(), threads.end(), goes_before);
  std::vector<std::vector<ThreadView>> groups;
  for (ThreadView& thread : threads) {
    if (groups.empty() || goes_before(groups.back().back(), thread)) groups.emplace_back();
    groups.back().push_back(std::move(thread));
  }
  const auto rank = [pid](const std::vector<ThreadView>& group) {
    const ThreadView& first = group.front();
    return std::tuple(!first.in_trouble, !first.holds_gil, first.open.empty(), first.python.empty(),
                      looks_idle(first), !first.on_cpu, group.size(), first.tid != pid, first.tid);
  };
  std::sort(groups.begin(), groups.end(), [&](auto& a, auto& b) { return rank(a) < rank(b); });
  threads.clear();
  for (std::size_t number = 0; number < groups.size(); ++number) {
    for (ThreadView& thread : groups[number]) {
      thread.group = number;
      threads.push_back(std::move(thread));
    }
  }
}

}  // namespace contprof
