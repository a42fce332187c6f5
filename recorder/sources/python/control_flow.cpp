#include "recorder/sources/python/control_flow.h"

#include <algorithm>

namespace contprof {
namespace {

// Backward jumps alone do not show loops: from 3.12, exception handlers lie at the function's
// end and jump back into it. So a loop is what can both reach a position and be reached from it.
class FlowGraph {
 public:
  explicit FlowGraph(std::size_t size) : next_(size), previous_(size) {}

  void link(std::size_t from, std::size_t to, bool on_exception) {
    if (from >= next_.size() || to >= next_.size()) return;
    next_[from].push_back({to, on_exception});
    previous_[to].push_back({from, on_exception});
  }

  std::vector<bool> cycle_through(std::size_t position, bool with_exceptions) const {
    std::vector<bool> cycle = search(next_, {position}, with_exceptions);
    const std::vector<bool> before = search(previous_, {position}, with_exceptions);
    for (std::size_t at = 0; at < cycle.size(); ++at) cycle[at] = cycle[at] && before[at];
    return cycle;
  }

  std::vector<bool> leading_to(const std::vector<std::size_t>& positions) const {
    std::vector<bool> found = search(previous_, positions, /*with_exceptions=*/false);
    for (const std::size_t position : positions) found[position] = true;
    return found;
  }

 private:
  struct Edge {
    std::size_t to;
    bool on_exception;
  };
  using Edges = std::vector<std::vector<Edge>>;

  static std::vector<bool> search(const Edges& edges, std::vector<std::size_t> todo,
                                  bool with_exceptions) {
    std::vector<bool> seen(edges.size());
    while (!todo.empty()) {
      const std::size_t from = todo.back();
      todo.pop_back();
      for (const auto [to, on_exception] : edges[from]) {
        if (seen[to] || (on_exception && !with_exceptions)) continue;
        seen[to] = true;
        todo.push_back(to);
      }
    }
    return seen;
  }

  Edges next_;
  Edges previous_;
};

// Entries are in order and do not overlap.
void link_handlers(std::string_view table, std::size_t code_size, FlowGraph& graph) {
  std::size_t from = 0;
  for (const Handler& handler : handlers_in(table)) {
    for (from = std::max(from, handler.start); from < std::min(handler.end, code_size); ++from)
      graph.link(from, handler.target, true);
  }
}

}  // namespace

// An entry is a start, a length, a target and a depth, each with six bits a byte, high bits first.
std::vector<Handler> handlers_in(std::string_view exception_table) {
  std::size_t at = 0;
  const auto number = [&] {
    std::size_t value = 0;
    while (at < exception_table.size()) {
      const auto byte = static_cast<unsigned char>(exception_table[at++]);
      value = value << 6 | (byte & 0x3f);
      if ((byte & 0x40) == 0) break;
    }
    return value;
  };
  std::vector<Handler> handlers;
  while (at < exception_table.size()) {
    const std::size_t start = number();
    handlers.push_back({start, start + number(), number(), number() / 2});
  }
  return handlers;
}

std::vector<bool> loop_around(std::int64_t position, std::string_view code,
                              std::string_view exception_table, const Opcodes& opcodes) {
  const std::size_t size = code.size() / 2;
  const auto here = static_cast<std::size_t>(position);
  if (here >= size) return {};

  FlowGraph graph(size);
  std::vector<std::size_t> exits;
  std::vector<std::pair<std::size_t, std::size_t>> fors;
  std::size_t extension = 0;
  for (std::size_t at = 0, next = 0; at < size; at = next) {
    const Opcode opcode = opcodes[static_cast<unsigned char>(code[2 * at])];
    const auto is = [opcode](std::uint8_t flag) { return (opcode.flags & flag) != 0; };
    next = at + 1 + opcode.caches;
    if (is(Opcode::kUnknown) || next > size) return {};
    const std::size_t argument = extension << 8 | static_cast<unsigned char>(code[2 * at + 1]);
    extension = is(Opcode::kExtends) ? argument : 0;
    // A frame's position can be on one of its instruction's cache entries.
    const std::size_t last = next - 1;
    for (std::size_t unit = at; unit < last; ++unit) graph.link(unit, unit + 1, false);
    if (!is(Opcode::kStops)) graph.link(last, next, false);
    if (is(Opcode::kJumps)) {
      const std::size_t relative = is(Opcode::kBackward) ? next - argument : next + argument;
      const std::size_t target = is(Opcode::kAbsolute) ? argument : relative;
      graph.link(last, target, is(Opcode::kCatches));
      if (is(Opcode::kIterates)) fors.emplace_back(at, std::min(target, size));
    } else if (is(Opcode::kStops)) {
      exits.push_back(last);
    }
  }
  link_handlers(exception_table, size, graph);

  std::vector<bool> loop = graph.cycle_through(here, /*with_exceptions=*/true);
  if (!loop[here]) return {};

  // A `while True` in the body never comes round again, yet is part of the loop.
  const std::vector<bool> body = graph.cycle_through(here, /*with_exceptions=*/false);
  const auto begin =
      static_cast<std::size_t>(std::find(body.begin(), body.end(), true) - body.begin());
  auto end = static_cast<std::size_t>(body.rend() - std::find(body.rbegin(), body.rend(), true));
  for (const auto& [head, after] : fors) {
    if (body[head]) end = std::max(end, after);
  }
  const std::vector<bool> can_leave = graph.leading_to(exits);
  for (std::size_t at = begin; at < end; ++at) loop[at] = loop[at] || !can_leave[at];
  return loop;
}

}  // namespace contprof
