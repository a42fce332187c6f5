#include "recorder/sources/cuda/shape_cache.h"

#include <bit>

namespace contprof::cuda {
namespace {

constexpr int kCellBits = 14;

using Words = std::array<std::uint64_t, sizeof(Shape) / 8>;

// Inline, where operator== would call memcmp for each array.
bool same(const Shape& a, const Shape& b) {
  const auto first = std::bit_cast<Words>(a);
  const auto second = std::bit_cast<Words>(b);
  std::uint64_t difference = 0;
  for (std::size_t i = 0; i < first.size(); ++i) difference |= first[i] ^ second[i];
  return difference == 0;
}

std::size_t home_of(const Shape& shape) {
  std::uint64_t hash = 0;
  for (const std::uint64_t word : std::bit_cast<Words>(shape)) {
    hash = (std::rotl(hash, 23) ^ word) * 0x9e3779b97f4a7c15U;
  }
  return hash >> (64 - kCellBits);
}

void describe(const Shape& shape, const Ring& ring, ArgsBuilder& args) {
  const auto add_dimensions = [&args](const char* key, const std::array<std::int32_t, 3>& xyz) {
    const std::array<std::int64_t, 3> wide{xyz[0], xyz[1], xyz[2]};
    args.add(key, std::span<const std::int64_t>(wide));
  };
  args.add("device", std::int64_t{shape.device});
  if (shape.is_transfer != 0) args.add("bytes", static_cast<std::int64_t>(shape.bytes));
  if (shape.grid[0] != 0) {
    add_dimensions("grid", shape.grid);
    add_dimensions("block", shape.block);
  }
  if (shape.graph != 0) args.add("graph id", std::int64_t{shape.graph});
  if (shape.captured_op != 0) args.add("captured op", CapturedOps::name(ring, shape.captured_op));
}

}  // namespace

void ShapeCache::reset(const Ring& ring) {
  cells_.assign(std::size_t{1} << kCellBits, {});
  cells_left_ = cells_.size() / 2;
  bytes_left_ = ring.view().name_text(Vocabulary::kDevice).size() / 4;
}

Name ShapeCache::args_for(const Shape& shape, Ring& ring, ArgsBuilder& scratch) {
  std::size_t at = home_of(shape);
  for (; cells_[at].id != 0; at = (at + 1) % cells_.size()) {
    if (same(cells_[at].shape, shape)) return {cells_[at].id, {}};
  }
  describe(shape, ring, scratch);
  const std::string_view bytes = scratch.bytes();
  if (cells_left_ == 0 || bytes_left_ < bytes.size()) return {0, bytes};
  --cells_left_;
  bytes_left_ -= bytes.size();
  const Name name = ring.names(Vocabulary::kDevice).intern(bytes);
  cells_[at] = {shape, name.id};
  return name;
}

}  // namespace contprof::cuda
