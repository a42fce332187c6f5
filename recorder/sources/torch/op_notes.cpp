#include "recorder/sources/torch/op_notes.h"

#include <cstdlib>

#include "recorder/ring/current.h"
#include "recorder/sources/torch/cpu_allocator.h"
#include "recorder/sources/torch/gpu_allocator.h"
#include "recorder/sources/torch/shapes.h"

namespace contprof::op_notes {
namespace {

struct Notes {
  std::int64_t allocated;
  std::int64_t freed;
  std::size_t size;
  std::array<char, 2 * kMaxArgText + 104> args;  // two texts, two numbers and their keys

  void append(std::string_view bytes) {
    const std::size_t at = std::min(size, args.size());
    size = at + bytes.copy(args.data() + at, args.size() - at);
  }
};

// Both are set once, before any callback that uses them is registered.
Notes* notes_by_entry = nullptr;
std::optional<torch_abi::InputLayout> input_layout;

void credit_innermost_op(std::int64_t bytes) {
  // Not current_writer(): a thread that is in no op needs no slot.
  const Writer* writer = detail::attachment.writer;
  const OpenEntry* entry = writer != nullptr ? writer->innermost() : nullptr;
  if (entry == nullptr || entry->category.load(kRelaxed) != Category::kOp) return;
  Notes& notes = notes_by_entry[entry - &writer->ring().open()[0]];
  (bytes > 0 ? notes.allocated : notes.freed) += std::abs(bytes);
}

}  // namespace

Kinds turn_on(Kinds wanted, void* library, const torch_abi::Api& api) {
  if (wanted.any() && notes_by_entry == nullptr) {
    // Only the pages of entries in use are ever touched.
    notes_by_entry = static_cast<Notes*>(std::calloc(kMaxOpenEntries, sizeof(Notes)));
  }
  if (notes_by_entry == nullptr) return {};
  if (wanted.shapes && !input_layout) input_layout = torch_abi::find_input_layout(library, api);
  const bool hears_memory = wanted.memory && listen_to_cpu_allocator(credit_innermost_op);
  if (hears_memory) {
    listen_to_gpu_allocator();
    gpu_allocation_listener.store(credit_innermost_op);
  } else {
    turn_off();
  }
  return {wanted.shapes && input_layout, hears_memory};
}

void turn_off() {
  listen_to_cpu_allocator(nullptr);
  gpu_allocation_listener.store(nullptr);
}

void describe_inputs(ArgsBuilder& args, const torch_abi::RecordFunction& function) {
  if (!add_shapes(args, *input_layout, input_layout->inputs(function))) {
    detail::attachment.ring->count(Loss::kTextCut);
  }
}

void begin(std::uint32_t entry, std::string_view args) {
  Notes& notes = notes_by_entry[entry];
  notes.allocated = notes.freed = 0;
  notes.size = 0;
  notes.append(args);
}

std::string_view end(std::uint32_t entry) {
  Notes& notes = notes_by_entry[entry];
  ArgsBuilder memory;
  if (notes.allocated != 0) memory.add("allocated_bytes", notes.allocated);
  if (notes.freed != 0) memory.add("freed_bytes", notes.freed);
  notes.append(memory.bytes());
  return {notes.args.data(), notes.size};
}

}  // namespace contprof::op_notes
