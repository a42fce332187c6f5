// An InputLayout says where an op's inputs, and their sizes and types, are in torch's objects.
// torch gives them only through inline functions, or through ones that throw for nested and
// symbolic tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

#include "recorder/sources/torch/abi.h"

namespace contprof::torch {

template <typename T>
T field_at(const void* object, std::size_t offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(object) + offset,
              sizeof(T));  // NOLINT(bugprone-sizeof-expression): T may be a pointer
  return value;
}

// c10::IValue.
struct IValue {
  static constexpr std::uint32_t kNone = 0;
  static constexpr std::uint32_t kTensor = 1;
  static constexpr std::uint32_t kFirstScalar = 3;

  const void* payload;
  std::uint32_t tag;
};

// The end of c10::TensorImpl.
struct TensorFields {
  static constexpr std::size_t kInlineDimensions = 5;

  std::size_t dimensions;
  union {
    const std::int64_t* outside;
    std::array<std::int64_t, 2 * kInlineDimensions> inside;  // the sizes, then the strides
  };
  std::int64_t storage_offset;
  std::int64_t elements;
  std::uint16_t type;
  std::uint16_t device;
  std::uint8_t has_device;
  std::uint8_t contiguity_flags;
  std::uint8_t size_flags;

  bool is_defined() const { return has_device != 0; }
  // Not so for a nested tensor or one with symbolic sizes.
  bool has_plain_sizes() const { return (size_flags & 0x18) == 0; }
  std::span<const std::int64_t> sizes() const {
    return {dimensions <= kInlineDimensions ? inside.data() : outside, dimensions};
  }
};

// The parts that differ between versions.
struct InputLayout {
  std::size_t inputs_at = 0;
  std::size_t tensor_fields_at = 0;
  std::uint32_t list_tag = 0;

  // Only in a start callback that asked for inputs.
  std::span<const IValue> inputs(const RecordFunction& function) const {
    return {field_at<const IValue*>(&function, inputs_at),
            field_at<std::size_t>(&function, inputs_at + sizeof(void*))};
  }
  const TensorFields& tensor(const IValue& value) const {
    return *reinterpret_cast<const TensorFields*>(static_cast<const char*>(value.payload) +
                                                  tensor_fields_at);
  }
  // A vector follows the list's virtual table and reference counts.
  static std::span<const IValue> items(const IValue& list) {
    return {field_at<const IValue*>(list.payload, 16), field_at<const IValue*>(list.payload, 24)};
  }
  // Tuples, strings and blobs come between the scalars and lists.
  bool is_scalar(const IValue& value) const {
    return value.tag >= IValue::kFirstScalar && value.tag + 3 < list_tag;
  }
};

// Runs two small ops on a thread of its own, and looks for their known inputs. Nothing unless
// every field is found to hold what it should.
std::optional<InputLayout> find_input_layout(void* library, const RecordFunctionApi& api);

}  // namespace contprof::torch
