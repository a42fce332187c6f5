// Flames are sampled stacks as trees, with the time of a slow span beside that of its baseline.
#pragma once

#include <string>
#include <vector>

#include "fr_dump/model/interval_set.h"
#include "fr_dump/model/stack_table.h"

namespace contprof::html {

struct FlameTree {
  struct Node {
    std::uint32_t parent = 0;
    std::string label;
    double slow_ms = 0;
    double healthy_ms = 0;  // in the mean peer
  };

  // Node 0 is the root. The widest come first, so any first part is a tree too.
  std::vector<Node> nodes;
  std::size_t of = 0;
};

struct Flames {
  FlameTree own;     // the span's thread
  FlameTree others;  // what other threads ran meanwhile
  FlameTree all;     // of the whole recording, by thread
  std::size_t baseline_count = 0;
};

class FlameBuilder {
 public:
  FlameBuilder(const RecordingInfo& info, std::optional<ThreadPeriod> slow,
               std::vector<ThreadPeriod> healthy);

  void add(const Event& sample);
  Flames finish();

 private:
  struct Tree {
    std::vector<FlameTree::Node> nodes{1};
    StackTable labels{/*longest_text=*/512};
    std::unordered_map<std::uint64_t, std::uint32_t>
        children;  // by the parent's index and the label

    void add(std::string_view thread, std::span<const Frame> stack, double slow_ms,
             double healthy_ms);
    FlameTree widest();
  };

  const RecordingInfo& info_;
  std::optional<ThreadPeriod> slow_;
  std::vector<ThreadPeriod> healthy_;
  Tree own_;
  Tree others_;
  Tree all_;
};

}  // namespace contprof::html
