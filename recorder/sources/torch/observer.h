// The callbacks that torch makes at the start and the end of each range.
#pragma once

#include "recorder/sources/torch/abi.h"
#include "recorder/sources/torch/op_notes.h"

namespace contprof::observer {

// Once, before either callback is registered.
void prepare(const torch_abi::Api& found);

// All scopes but the user's.
torch_abi::Callback for_ops(op_notes::Kinds notes);
torch_abi::Callback for_user_scopes();

}  // namespace contprof::observer
