#include "fr_dump/analysis/explain/slow_span/op_guess.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace contprof::causes {
namespace {

struct GilTime {
  double with_ms = 0;
  double without_ms = 0;
  const Stack* stack = nullptr;

  void add(Period time, const Sample& sample) {
    (sample.has(kHoldsGil) ? with_ms : without_ms) += ms_of(time);
    stack = sample.stack;
  }
  // Small ops spend most of their time being called.
  bool is_like_ops() const { return without_ms > 0 && without_ms >= with_ms / 6; }
};

auto line_key(const Stack& stack) {
  const Frame& at = stack.line();
  return std::tuple(at.function, at.file, at.line);
}

// A line that usually leads to ops can also lead to a long stay in some library's Python.
const Stack* python_loop_in(const Scene& scene, const Range& range) {
  std::map<std::pair<std::string_view, std::string_view>, GilTime> by_function;
  double running_ms = 0;
  scene.thread(range.tid).samples.each(range.time, [&](Period part, const Sample& sample) {
    if (!sample.has(kOnCpu) || sample.stack == nullptr) return;
    const Frame& at = sample.stack->innermost;
    by_function[{at.function, at.file}].add(part, sample);
    running_ms += ms_of(part);
  });
  GilTime most;
  for (const auto& [function, time] : by_function) {
    if (time.with_ms > most.with_ms) most = time;
  }
  const double least_ms =
      std::max({60.0, 3.5 * scene.look_ms(range.tid, range.time), running_ms / 3});
  return most.with_ms >= least_ms && !most.is_like_ops() ? most.stack : nullptr;
}

}  // namespace

std::set<const Stack*> stacks_like_ops(const Scene& scene) {
  std::set<const Stack*> stacks;
  if (!scene.is_on("torch")) return stacks;
  std::map<std::tuple<std::string_view, std::string_view, std::uint32_t>, GilTime> by_line;
  for (const auto& [tid, thread] : scene.threads) {
    for (const Sample& sample : thread.samples.items) {
      if (sample.stack == nullptr) continue;
      stacks.insert(sample.stack);
      if (sample.has(kOnCpu)) by_line[line_key(*sample.stack)].add(sample.time, sample);
    }
  }
  std::erase_if(stacks, [&by_line](const Stack* stack) {
    return !stack->in_torch && !by_line[line_key(*stack)].is_like_ops();
  });
  return stacks;
}

OpGuess::OpGuess(const Scene& scene, const Range& range) : scene_(scene) {
  if (!scene.has_detail) unseen_.items.push_back({range.time});
  const Track<Named>& ops = scene.thread(range.tid).ops;
  // An op that began in a gap goes on unseen after it.
  scene.op_gaps.each(range.time, [&](Period part, const Stretch&) {
    const auto next = ops.after(part.end_ns);
    const std::int64_t seen_ns = next != ops.items.end() ? next->time.begin_ns : range.time.end_ns;
    unseen_.items.push_back({{part.begin_ns, std::max(part.end_ns, seen_ns)}});
  });
  unseen_.join();
  if (!unseen_.items.empty()) python_loop_ = python_loop_in(scene, range);
}

bool OpGuess::runs_ops(const Stack* stack) const {
  return scene_.like_ops.contains(stack) &&
         (python_loop_ == nullptr || !is_same_function(stack->innermost, python_loop_->innermost));
}

}  // namespace contprof::causes
