#include "recorder/sources/torch/input_layout.h"

#include <algorithm>
#include <memory>
#include <string_view>
#include <system_error>

#include "base/background.h"
#include "base/dynamic_library.h"

namespace contprof::torch {
namespace {
namespace layout_trial {

constexpr std::array<std::int64_t, 3> kSizes{3, 5, 7};
constexpr std::array<std::int64_t, 3> kStrides{35, 7, 1};
constexpr std::uint16_t kDouble = 7;
constexpr Ticks kPatience = 10 * kTicksPerSecond;

using Tensor = const void**;  // what it points to is the TensorImpl's address

// From the C interface that torch keeps stable for compiled models.
struct Functions {
  CallbackHandle (*add_thread_callback)(RecordFunctionCallback);
  std::int32_t (*empty)(std::int64_t dimensions, const std::int64_t* sizes,
                        const std::int64_t* strides, std::int32_t type, std::int32_t device_type,
                        std::int32_t device_index, Tensor* result);
  std::int32_t (*clone)(Tensor tensor, Tensor* result);
  std::int32_t (*destroy)(Tensor tensor);
};

struct Trial {
  RecordFunctionApi api{};
  Functions functions{};
  const void* stack_top = nullptr;
  const void* tensor = nullptr;
  InputLayout found;
  BackgroundThread thread;
};
constinit thread_local Trial* current = nullptr;

std::size_t find_tensor_fields(const void* tensor) {
  for (std::size_t at = 16; at <= 96; at += 8) {
    if (field_at<std::size_t>(tensor, at) != kSizes.size() ||
        field_at<std::int64_t>(tensor, at + 8) != kSizes[0]) {
      continue;
    }
    const auto fields = field_at<TensorFields>(tensor, at);
    // Contiguous and dense; its metadata may change.
    if (std::ranges::equal(fields.sizes(), kSizes) && fields.elements == kSizes[0] * kStrides[0] &&
        fields.type == kDouble && fields.contiguity_flags == 0x41 &&
        (fields.size_flags & 0x1f) == 1 && fields.is_defined()) {
      return at;
    }
  }
  return 0;
}

// clone(tensor, None) has its inputs on this thread's stack, so no other pointer is followed.
std::size_t find_inputs(const RecordFunction& function) {
  const auto is_on_stack = [](const void* address) {
    return std::less<const void*>()(__builtin_frame_address(0), address) &&
           std::less<const void*>()(address, current->stack_top) &&
           reinterpret_cast<std::uintptr_t>(address) % alignof(IValue) == 0;
  };
  for (InputLayout guess{8}; guess.inputs_at < 512; guess.inputs_at += 8) {
    const std::span<const IValue> inputs = guess.inputs(function);
    if (inputs.size() == 2 && is_on_stack(inputs.data()) && inputs[0].payload == current->tensor &&
        inputs[0].tag == IValue::kTensor && inputs[1].tag == IValue::kNone) {
      return guess.inputs_at;
    }
  }
  return 0;
}

// Of empty_strided(sizes, strides, type, ...).
std::uint32_t find_list_tag(std::span<const IValue> inputs) {
  if (inputs.size() < 3 || inputs[0].tag != inputs[1].tag || inputs[0].tag <= inputs[2].tag)
    return 0;
  const auto holds = [](const IValue& item, std::int64_t number) {
    return field_at<std::int64_t>(&item, 0) == number;
  };
  return std::ranges::equal(InputLayout::items(inputs[0]), kSizes, holds) ? inputs[0].tag : 0;
}

ContextPointer inspect_op(const RecordFunction& function) {
  InputLayout& found = current->found;
  const std::string_view name = current->api.name(&function);
  if (name == "aten::clone" && found.inputs_at == 0) found.inputs_at = find_inputs(function);
  if (name == "aten::empty_strided" && found.inputs_at != 0) {
    found.list_tag = find_list_tag(found.inputs(function));
  }
  return {};
}

void run(Trial& trial) {
  current = &trial;
  trial.stack_top = __builtin_frame_address(0);
  const auto make = [&trial](Tensor& tensor) {
    return trial.functions.empty(kSizes.size(), kSizes.data(), kStrides.data(), kDouble, 0, 0,
                                 &tensor) == 0;
  };
  std::array<Tensor, 3> tensors{};
  if (!make(tensors[0])) return;
  trial.tensor = *tensors[0];
  trial.found.tensor_fields_at = find_tensor_fields(trial.tensor);
  RecordFunctionCallback callback{inspect_op};
  callback.scopes.fill(true);
  callback.needs_inputs = true;
  trial.functions.add_thread_callback(callback);
  if (trial.functions.clone(tensors[0], &tensors[1]) == 0) make(tensors[2]);
  for (Tensor tensor : tensors) {
    if (tensor != nullptr) trial.functions.destroy(tensor);
  }
}

}  // namespace layout_trial
}  // namespace

std::optional<InputLayout> find_input_layout(void* library, const RecordFunctionApi& api) {
  auto trial = std::make_unique<layout_trial::Trial>();
  trial->api = api;
  layout_trial::Functions& functions = trial->functions;
  if (!find_symbol(library, "_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE",
                   functions.add_thread_callback) ||
      !find_symbol(library, "aoti_torch_empty_strided", functions.empty) ||
      !find_symbol(library, "aoti_torch_clone", functions.clone) ||
      !find_symbol(library, "aoti_torch_delete_tensor_object", functions.destroy)) {
    return std::nullopt;
  }
  try {
    // On the program's thread, its dispatch modes and profiler would see the ops.
    trial->thread.start(
        "contprof-shapes", [&mine = *trial](BackgroundThread&) { layout_trial::run(mine); },
        Files::kPrograms);
  } catch (const std::system_error&) {
    return std::nullopt;
  }
  if (!trial->thread.stop_by(now() + layout_trial::kPatience)) {
    [[maybe_unused]] const auto* kept_for_the_stuck_thread = trial.release();
    return std::nullopt;
  }
  const InputLayout& found = trial->found;
  const bool is_whole = found.inputs_at != 0 && found.tensor_fields_at != 0 && found.list_tag != 0;
  return is_whole ? std::optional(found) : std::nullopt;
}

}  // namespace contprof::torch
