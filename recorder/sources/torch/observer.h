// The observer is the pair of callbacks that torch makes at the start and the end of each range.
#pragma once

#include "recorder/sources/torch/abi.h"
#include "recorder/sources/torch/op_notes.h"

namespace contprof::torch {

// Call it once, before either callback is registered.
void prepare_observer(const RecordFunctionApi& found);

// This one observes all scopes but the user's.
RecordFunctionCallback op_observer(OpNoteKinds notes);
RecordFunctionCallback user_scope_observer();

}  // namespace contprof::torch
