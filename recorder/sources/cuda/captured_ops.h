// CapturedOps remembers which op or span each CUDA graph node was captured in. It is a cache of
// fixed size, with no lock: a node that has been displaced has no op, never a wrong one.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

#include "recorder/ring/writer.h"

namespace contprof::cuda {

class CapturedOps {
 public:
  // The name's id and vocabulary, in the ring that was current. 0 for none.
  using Op = std::uint32_t;

  // Throws std::system_error.
  CapturedOps();

  static Op current(const Writer& writer);
  static std::string_view name(const Ring& ring, Op op);

  void set(std::uint64_t node, Op op, std::uint64_t ring_epoch);
  Op get(std::uint64_t node, std::uint64_t ring_epoch) const;
  // For when CUPTI starts to number nodes afresh.
  void forget_all() { generation_.fetch_add(1); }

 private:
  std::uint64_t tag_of(std::uint64_t node, std::uint64_t ring_epoch) const;

  std::atomic<std::uint64_t> generation_{0};
  std::span<std::atomic<std::uint64_t>> cells_;  // a hash of the node and the ring, then the Op
};

}  // namespace contprof::cuda
