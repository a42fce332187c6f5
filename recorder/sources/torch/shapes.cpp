#include "recorder/sources/torch/shapes.h"

#include <charconv>

namespace contprof {
namespace {
namespace shape_text {

using torch_abi::InputLayout;
using torch_abi::TensorFields;
using torch_abi::Value;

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

void add_sizes(Text& text, const InputLayout& layout, const Value& value) {
  const TensorFields* tensor = value.tag == Value::kTensor ? &layout.tensor(value) : nullptr;
  if (tensor == nullptr || !tensor->is_defined() || !tensor->has_plain_sizes())
    return text.add("[]");
  add_array(text, tensor->sizes(), [&text](std::int64_t size) { text.add_number(size); });
}

std::string_view type_of(const InputLayout& layout, const Value& value) {
  if (value.tag == Value::kTensor) {
    const TensorFields& tensor = layout.tensor(value);
    if (!tensor.is_defined()) return "";
    return tensor.type < kTypeNames.size() ? kTypeNames[tensor.type] : "Tensor";
  }
  if (value.tag != layout.list_tag) return layout.is_scalar(value) ? "Scalar" : "";
  const std::span<const Value> items = InputLayout::items(value);
  // The list of an index may begin with None.
  for (const Value& item : items) {
    if (item.tag == Value::kTensor) return "TensorList";
    if (item.tag != Value::kNone) return layout.is_scalar(item) ? "ScalarList" : "";
  }
  return items.empty() ? "ScalarList" : "";
}

// Returns how many inputs fit.
std::size_t describe(Text& sizes, Text& types, const InputLayout& layout,
                     std::span<const Value> inputs, bool with_lists) {
  for (Text* text : {&sizes, &types}) {
    text->cut_to(0);
    text->add('[');
  }
  std::size_t count = 0;
  for (const Value& input : inputs) {
    const std::size_t sizes_before = sizes.size();
    const std::size_t types_before = types.size();
    const std::string_view type = type_of(layout, input);
    types.add(count == 0 ? "\"" : ",\"");
    types.add(type);
    types.add('"');
    if (count != 0) sizes.add(',');
    if (with_lists && type == "TensorList" && InputLayout::items(input).size() <= kLongestList) {
      add_array(sizes, InputLayout::items(input),
                [&](const Value& item) { add_sizes(sizes, layout, item); });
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
}  // namespace

bool add_shapes(ArgsBuilder& args, const torch_abi::InputLayout& layout,
                std::span<const torch_abi::Value> inputs) {
  if (inputs.empty()) return true;
  shape_text::Text sizes;
  shape_text::Text types;
  const bool is_whole = describe(sizes, types, layout, inputs, true) == inputs.size();
  if (!is_whole) describe(sizes, types, layout, inputs, false);
  args.add("Input Dims", sizes.view()).add("Input type", types.view());
  return is_whole;
}

}  // namespace contprof
