#pragma once

#include <span>

#include "recorder/args.h"
#include "recorder/sources/torch/input_layout.h"

namespace contprof {

// Adds `Input Dims` and `Input type`, as JSON text in the form of torch's profiler. False if some
// had to be left out. The text is whole JSON even then.
bool add_shapes(ArgsBuilder& args, const torch_abi::InputLayout& layout,
                std::span<const torch_abi::Value> inputs);

}  // namespace contprof
