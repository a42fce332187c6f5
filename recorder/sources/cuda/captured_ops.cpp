#include "recorder/sources/cuda/captured_ops.h"

#include <sys/mman.h>

#include "base/file.h"

namespace contprof::cuda {
namespace {

constexpr std::size_t kCells = std::size_t{1} << 19;
constexpr int kOpBits = 20;
constexpr std::uint64_t kOpMask = (std::uint64_t{1} << kOpBits) - 1;

std::uint64_t mix(std::uint64_t value) {
  value *= 0x9e3779b97f4a7c15U;
  return (value ^ value >> 32) * 0xd6e8feb86659fd93U;
}

// A node's id has its graph in the upper half. Keeping a graph's nodes side by side touches
// few pages.
std::size_t cell_of(std::uint64_t node) { return ((mix(node >> 32) >> 32) + node) % kCells; }

}  // namespace

std::uint64_t CapturedOps::tag_of(std::uint64_t node, std::uint64_t ring_epoch) const {
  return mix(mix(node) + ring_epoch + (generation_.load() << 32)) & ~kOpMask;
}

CapturedOps::CapturedOps() {
  void* memory = mmap(nullptr, kCells * sizeof(std::uint64_t), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw_errno("cannot reserve the table of graph nodes");
  cells_ = {static_cast<std::atomic<std::uint64_t>*>(memory), kCells};
}

CapturedOps::Op CapturedOps::current(const Writer& writer) {
  const OpenEntry* range = writer.innermost();
  if (range == nullptr) return 0;
  const bool is_op = range->category.load(std::memory_order_relaxed) == Category::kOp;
  const std::uint32_t id = range->name_id.load(std::memory_order_relaxed);
  return id != 0 ? id << 1 | (is_op ? 1 : 0) : 0;
}

std::string_view CapturedOps::name(const Ring& ring, Op op) {
  return name_text(ring.view(), op % 2 != 0 ? Vocabulary::kOps : Vocabulary::kLabels, op >> 1);
}

void CapturedOps::set(std::uint64_t node, Op op, std::uint64_t ring_epoch) {
  cells_[cell_of(node)].store(tag_of(node, ring_epoch) | (op & kOpMask), std::memory_order_release);
}

CapturedOps::Op CapturedOps::get(std::uint64_t node, std::uint64_t ring_epoch) const {
  const std::uint64_t cell = cells_[cell_of(node)].load(std::memory_order_acquire);
  return (cell & ~kOpMask) == tag_of(node, ring_epoch) ? cell & kOpMask : 0;
}

}  // namespace contprof::cuda
