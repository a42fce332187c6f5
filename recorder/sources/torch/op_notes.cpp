#include "recorder/sources/torch/op_notes.h"

#include <charconv>
#include <cstdlib>
#include <span>

#include "recorder/ring/current.h"
#include "recorder/sources/torch/allocators.h"
#include "recorder/sources/torch/input_layout.h"

namespace contprof::torch {
namespace {

namespace shape_text {

// torch's profiler leaves out longer lists too.
constexpr std::size_t kLongestList = 30;

// By c10::ScalarType, whose numbers are stored in saved models.
constexpr auto kTypeNames = std::to_array<std::string_view>({"unsigned char",
                                                             "signed char",
                                                             "short int",
                                                             "int",
                                                             "long int",
                                                             "c10::Half",
                                                             "float",
                                                             "double",
                                                             "c10::complex<c10::Half>",
                                                             "c10::complex<float>",
                                                             "c10::complex<double>",
                                                             "bool",
                                                             "c10::qint8",
                                                             "c10::quint8",
                                                             "c10::qint32",
                                                             "c10::BFloat16",
                                                             "c10::quint4x2",
                                                             "c10::quint2x4",
                                                             "c10::bits1x8",
                                                             "c10::bits2x4",
                                                             "c10::bits4x2",
                                                             "c10::bits8",
                                                             "c10::bits16",
                                                             "c10::Float8_e5m2",
                                                             "c10::Float8_e4m3fn",
                                                             "c10::Float8_e5m2fnuz",
                                                             "c10::Float8_e4m3fnuz",
                                                             "short unsigned int",
                                                             "unsigned int",
                                                             "long unsigned int"});

// Keeps counting once it is full.
class Text {  // NOLINT(cppcoreguidelines-pro-type-member-init): only size_ bytes are read
 public:
  void add(char letter) {
    if (size_ < bytes_.size()) bytes_[size_] = letter;
    ++size_;
  }
  void add(std::string_view text) {
    if (size_ + text.size() <= bytes_.size()) text.copy(bytes_.data() + size_, text.size());
    size_ += text.size();
  }
  void add_number(std::int64_t number) {
    std::array<char, 20> digits;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    const char* end = std::to_chars(digits.begin(), digits.end(), number).ptr;
    add({digits.data(), static_cast<std::size_t>(end - digits.data())});
  }

  std::size_t size() const { return size_; }
  void cut_to(std::size_t size) { size_ = size; }
  bool can_be_closed() const { return size_ < kMaxArgText; }
  std::string_view view() const { return {bytes_.data(), size_}; }

 private:
  std::array<char, kMaxArgText + 1> bytes_;
  std::size_t size_ = 0;
};

template <typename Items, typename AddItem>
void add_array(Text& text, const Items& items, AddItem add_item) {
  text.add('[');
  for (const auto& item : items) {
    if (&item != items.data()) text.add(',');
    add_item(item);
  }
  text.add(']');
}

void add_sizes(Text& text, const InputLayout& layout, const IValue& value) {
  const TensorFields* tensor = value.tag == IValue::kTensor ? &layout.tensor(value) : nullptr;
  if (tensor == nullptr || !tensor->is_defined() || !tensor->has_plain_sizes())
    return text.add("[]");
  add_array(text, tensor->sizes(), [&text](std::int64_t size) { text.add_number(size); });
}

std::string_view type_of(const InputLayout& layout, const IValue& value) {
  if (value.tag == IValue::kTensor) {
    const TensorFields& tensor = layout.tensor(value);
    if (!tensor.is_defined()) return "";
    return tensor.type < kTypeNames.size() ? kTypeNames[tensor.type] : "Tensor";
  }
  if (value.tag != layout.list_tag) return layout.is_scalar(value) ? "Scalar" : "";
  const std::span<const IValue> items = InputLayout::items(value);
  // The list of an index may begin with None.
  for (const IValue& item : items) {
    if (item.tag == IValue::kTensor) return "TensorList";
    if (item.tag != IValue::kNone) return layout.is_scalar(item) ? "ScalarList" : "";
  }
  return items.empty() ? "ScalarList" : "";
}

// Returns how many inputs fit.
std::size_t describe(Text& sizes, Text& types, const InputLayout& layout,
                     std::span<const IValue> inputs, bool with_lists) {
  for (Text* text : {&sizes, &types}) {
    text->cut_to(0);
    text->add('[');
  }
  std::size_t count = 0;
  for (const IValue& input : inputs) {
    const std::size_t sizes_before = sizes.size();
    const std::size_t types_before = types.size();
    const std::string_view type = type_of(layout, input);
    types.add(count == 0 ? "\"" : ",\"");
    types.add(type);
    types.add('"');
    if (count != 0) sizes.add(',');
    if (with_lists && type == "TensorList" && InputLayout::items(input).size() <= kLongestList) {
      add_array(sizes, InputLayout::items(input),
                [&](const IValue& item) { add_sizes(sizes, layout, item); });
    } else {
      add_sizes(sizes, layout, input);
    }
    if (!sizes.can_be_closed() || !types.can_be_closed()) {
      sizes.cut_to(sizes_before);
      types.cut_to(types_before);
      break;
    }
    ++count;
  }
  sizes.add(']');
  types.add(']');
  return count;
}

}  // namespace shape_text

// Adds `Input Dims` and `Input type`, as JSON text in the form of torch's profiler. False if some
// had to be left out. The text is whole JSON even then.
bool add_shapes(ArgsBuilder& args, const InputLayout& layout, std::span<const IValue> inputs) {
  if (inputs.empty()) return true;
  shape_text::Text sizes;
  shape_text::Text types;
  const bool is_whole = describe(sizes, types, layout, inputs, true) == inputs.size();
  if (!is_whole) describe(sizes, types, layout, inputs, false);
  args.add("Input Dims", sizes.view()).add("Input type", types.view());
  return is_whole;
}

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
std::optional<InputLayout> input_layout;

void credit_innermost_op(std::int64_t bytes) {
  // Not current_writer(): a thread that is in no op needs no slot.
  const Writer* writer = detail::attachment.writer;
  const OpenEntry* entry = writer != nullptr ? writer->innermost() : nullptr;
  if (entry == nullptr || entry->category.load(kRelaxed) != Category::kOp) return;
  Notes& notes = notes_by_entry[entry - &writer->ring().open()[0]];
  (bytes > 0 ? notes.allocated : notes.freed) += std::abs(bytes);
}

}  // namespace

OpNoteKinds turn_on_op_notes(OpNoteKinds wanted, void* library, const RecordFunctionApi& api) {
  if (wanted.any() && notes_by_entry == nullptr) {
    // Only the pages of entries in use are ever touched.
    notes_by_entry = static_cast<Notes*>(std::calloc(kMaxOpenEntries, sizeof(Notes)));
  }
  if (notes_by_entry == nullptr) return {};
  if (wanted.shapes && !input_layout) input_layout = find_input_layout(library, api);
  const bool hears_memory = wanted.memory && listen_to_cpu_allocator(credit_innermost_op);
  if (hears_memory) {
    listen_to_gpu_allocator();
    gpu_allocation_listener.store(credit_innermost_op);
  } else {
    turn_off_op_notes();
  }
  return {wanted.shapes && input_layout, hears_memory};
}

void turn_off_op_notes() {
  listen_to_cpu_allocator(nullptr);
  gpu_allocation_listener.store(nullptr);
}

void describe_inputs(ArgsBuilder& args, const RecordFunction& function) {
  if (!add_shapes(args, *input_layout, input_layout->inputs(function))) {
    detail::attachment.ring->count(Loss::kTextCut);
  }
}

void begin_op_notes(std::uint32_t entry, std::string_view args) {
  Notes& notes = notes_by_entry[entry];
  notes.allocated = notes.freed = 0;
  notes.size = 0;
  notes.append(args);
}

std::string_view end_op_notes(std::uint32_t entry) {
  Notes& notes = notes_by_entry[entry];
  ArgsBuilder memory;
  if (notes.allocated != 0) memory.add("allocated_bytes", notes.allocated);
  if (notes.freed != 0) memory.add("freed_bytes", notes.freed);
  notes.append(memory.bytes());
  return {notes.args.data(), notes.size};
}

}  // namespace contprof::torch
