#include "fr_dump/analysis/explain/common/wait_graph.h"

namespace contprof::explain {

void WaitGraph::add(WaitNode waiter, WaitNode awaited) {
  awaited_[waiter].push_back(awaited);
  waiters_[awaited].push_back(waiter);
}

std::span<const WaitNode> WaitGraph::edges_of(const Edges& edges, WaitNode node) {
  const auto found = edges.find(node);
  return found != edges.end() ? found->second : std::span<const WaitNode>();
}

// The walk is depth first, and visits each node once.
WaitChain WaitGraph::follow(WaitNode start, const Expand& expand) const {
  struct Visit {
    std::size_t depth;
    std::size_t waits_tried = 0;
    bool is_left = false;  // then it leads to no cycle
  };
  std::map<WaitNode, Visit> visits;
  std::vector<WaitNode> path;
  const auto enter = [&](WaitNode node) {
    visits.emplace(node, Visit{path.size()});
    path.push_back(node);
    if (expand) expand(path);
  };
  WaitChain first;
  for (enter(start); !path.empty();) {
    Visit& visit = visits.at(path.back());
    const std::span<const WaitNode> awaited = awaited_by(path.back());
    if (visit.waits_tried == awaited.size()) {
      if (first.nodes.empty()) first.nodes = path;
      visit.is_left = true;
      path.pop_back();
      continue;
    }
    const WaitNode next = awaited[visit.waits_tried++];
    const auto seen = visits.find(next);
    if (seen == visits.end()) {
      enter(next);
    } else if (!seen->second.is_left) {
      path.push_back(next);
      return {path, seen->second.depth};
    }
  }
  return first;
}

}  // namespace contprof::explain
