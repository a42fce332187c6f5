#include "fr_dump/output/html/flame.h"

#include <algorithm>
#include <numeric>

#include "fr_dump/model/wording.h"

namespace contprof::html {

FlameBuilder::FlameBuilder(const RecordingInfo& info, std::optional<ThreadPeriod> slow,
                           std::vector<ThreadPeriod> healthy)
    : info_(info), slow_(slow), healthy_(std::move(healthy)) {
  constexpr std::size_t kMostHealthy = 256;
  healthy_.resize(std::min(healthy_.size(), kMostHealthy));
}

void FlameBuilder::add(const Event& sample) {
  const std::string thread = thread_name(info_, sample.tid);
  all_.add(thread, sample.stack, time_of(sample).ms(), 0);
  if (!slow_) return;
  const double slow_ms = time_of(sample).within(slow_->time).ms();
  const bool is_own = sample.tid == slow_->tid;
  double own_ms = 0;
  double others_ms = 0;
  for (const ThreadPeriod& usual : healthy_) {
    (usual.tid == sample.tid ? own_ms : others_ms) +=
        time_of(sample).within(usual.time).ms() / static_cast<double>(healthy_.size());
  }
  own_.add({}, sample.stack, is_own ? slow_ms : 0, own_ms);
  if ((sample.flags & (kOnCpu | kHoldsGil)) != 0) {
    others_.add(thread, sample.stack, is_own ? 0 : slow_ms, others_ms);
  }
}

void FlameBuilder::Tree::add(std::string_view thread, std::span<const Frame> stack, double slow_ms,
                             double healthy_ms) {
  constexpr std::size_t kMostNodesKept = 80'000;
  if (slow_ms <= 0 && healthy_ms <= 0) return;
  std::uint32_t at = 0;
  const auto count = [&] {
    nodes[at].slow_ms += slow_ms;
    nodes[at].healthy_ms += healthy_ms;
  };
  // Once memory is used up, a frame's time stays with its caller.
  const auto enter = [&](const std::string& label) {
    const StackTable::Id id = labels.frame_id(label);
    const std::uint64_t key = std::uint64_t{at} << 32 | id;
    auto child = children.find(key);
    if (child == children.end()) {
      if (nodes.size() == kMostNodesKept) return false;
      child = children.emplace(key, static_cast<std::uint32_t>(nodes.size())).first;
      nodes.push_back({at, std::string(labels.frame(id).function)});
    }
    at = child->second;
    count();
    return true;
  };
  count();
  if (!thread.empty() && !enter(std::string(thread))) return;
  for (const Frame& frame : stack) {
    if (!enter(frame_label(frame))) return;
  }
}

FlameTree FlameBuilder::Tree::widest() {
  constexpr std::size_t kMostNodes = 3000;
  const auto width = [this](std::uint32_t index) {
    const auto share = [](double ms, double all) { return all > 0 ? ms / all : 0; };
    return std::max(share(nodes[index].slow_ms, nodes[0].slow_ms),
                    share(nodes[index].healthy_ms, nodes[0].healthy_ms));
  };
  std::vector<std::uint32_t> order(nodes.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](std::uint32_t a, std::uint32_t b) { return width(a) > width(b); });
  order.resize(std::min(order.size(), kMostNodes));
  FlameTree tree{{}, nodes.size()};
  std::vector<std::uint32_t> places(nodes.size());
  for (const std::uint32_t index : order) {
    places[index] = static_cast<std::uint32_t>(tree.nodes.size());
    tree.nodes.push_back(nodes[index]);
    tree.nodes.back().parent = places[nodes[index].parent];
  }
  return tree;
}

Flames FlameBuilder::finish() {
  return {own_.widest(), others_.widest(), all_.widest(), healthy_.size()};
}

}  // namespace contprof::html
