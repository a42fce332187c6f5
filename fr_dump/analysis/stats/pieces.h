// Nesting and overlap can only be worked out in the order of time, and events come by lane and by
// thread. So each is boiled down to a piece, and the pieces are sorted.
#pragma once

#include <cstdint>
#include <tuple>

#include "fr_dump/model/spill/spill_sorter.h"

namespace contprof::views {

struct Piece {
  // Of pieces with equal times, an earlier kind is around a later one.
  enum class Kind : std::uint8_t {
    kHole,    // short events are missing
    kGpuGap,  // the GPU was not recorded
    kUnit,    // a step, or a span that could stand for one
    kLoaderWait,
    kCollective,
    kNcclCall,  // a collective that is open until some thread next looks at the GPU
    kGc,
    kOp,
    kLooseOp,  // one that need not nest
    kCudaCall,
    kComputeKernel,
    kCommunicationKernel,
    kTransfer,  // a copy or memset
  };

  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  Kind kind = Kind::kOp;
  bool uses_tensor_cores = false;
  std::uint32_t place = 0;  // its thread or device
  std::uint32_t row = 0;    // in the table of its kind
  std::uint32_t link = 0;   // a correlation id; for an op, its place in the stream

  bool is_gpu_work() const { return kind >= Kind::kComputeKernel; }
  // By their start, the outer before the inner. An op is recorded after those inside it.
  auto key() const { return std::tuple(start_ns, ~end_ns, kind, ~link); }
};

using PieceSorter = SpillSorter<Piece>;

}  // namespace contprof::views
