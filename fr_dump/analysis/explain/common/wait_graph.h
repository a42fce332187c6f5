// A WaitGraph says who waits for whom. One walk follows a wait to what it finally rests on.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace contprof::explain {

struct WaitNode {
  // A collective waits for the ranks that have not entered it.
  enum class Kind : std::uint8_t { kThread, kTask, kRank, kCollective };

  Kind kind = Kind::kThread;
  std::uint64_t id = 0;
  std::size_t process = 0;  // of a thread or a task

  auto operator<=>(const WaitNode&) const = default;  // NOLINT(modernize-use-nullptr)
};

// In a WaitChain each node waits for the next. The last waits for nothing that is known, or it is
// an earlier one again, which closes a cycle.
struct WaitChain {
  std::vector<WaitNode> nodes;
  std::optional<std::size_t> cycle_start;
};

class WaitGraph {
 public:
  // This is called when the walk first comes to a node, the last of the path. It may add that
  // node's waits, where those are costly to find.
  using Expand = std::function<void(std::span<const WaitNode> path)>;

  void add(WaitNode waiter, WaitNode awaited);
  // These two are in the order in which the waits were added.
  std::span<const WaitNode> awaited_by(WaitNode waiter) const { return edges_of(awaited_, waiter); }
  std::span<const WaitNode> waiting_for(WaitNode awaited) const {
    return edges_of(waiters_, awaited);
  }

  // It gives a chain to a cycle if one can be reached, and else the one along the first waits.
  WaitChain follow(WaitNode start, const Expand& expand = {}) const;

 private:
  using Edges = std::map<WaitNode, std::vector<WaitNode>>;

  static std::span<const WaitNode> edges_of(const Edges& edges, WaitNode node);

  Edges awaited_;
  Edges waiters_;
};

}  // namespace contprof::explain
