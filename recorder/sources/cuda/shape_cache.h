#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "recorder/args.h"
#include "recorder/ring/ring.h"
#include "recorder/sources/cuda/captured_ops.h"

namespace contprof::cuda {

// The arguments of a piece of GPU work. The same few repeat millions of times.
struct Shape {
  std::uint64_t bytes = 0;  // of a copy or memset
  std::array<std::int32_t, 3> grid{};
  std::array<std::int32_t, 3> block{};
  std::uint32_t device = 0;
  std::uint32_t graph = 0;
  CapturedOps::Op captured_op = 0;
  std::uint32_t is_transfer = 0;
};

// Gives shapes ids in the ring's name table. Ever-new shapes would fill that table and leave
// no room for kernels' names, so beyond a share of it they are spelled out instead.
class ShapeCache {
 public:
  void reset(const Ring& ring);
  // What it returns may refer to `scratch`.
  Name args_for(const Shape& shape, Ring& ring, ArgsBuilder& scratch);

 private:
  struct Cell {
    Shape shape;
    std::uint32_t id = 0;
  };

  std::vector<Cell> cells_;  // by open addressing; at most half full
  std::size_t cells_left_ = 0;
  std::size_t bytes_left_ = 0;
};

}  // namespace contprof::cuda
