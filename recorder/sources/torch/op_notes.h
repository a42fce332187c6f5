// An op's notes are what `shapes` and `memory_by_op` add to it. An OpenEntry has too little room,
// so they are kept here, by the entry's index, until the op ends.
#pragma once

#include <cstdint>
#include <string_view>

#include "recorder/args.h"
#include "recorder/sources/torch/abi.h"

namespace contprof::torch {

struct OpNoteKinds {
  bool shapes = false;
  bool memory = false;

  bool any() const { return shapes || memory; }
  bool operator==(const OpNoteKinds&) const = default;
};

// Returns those that this torch allows. Callers of these two take turns.
OpNoteKinds turn_on_op_notes(OpNoteKinds wanted, void* library, const RecordFunctionApi& api);
void turn_off_op_notes();

// In a start callback that asked for inputs.
void describe_inputs(ArgsBuilder& args, const RecordFunction& function);
void begin_op_notes(std::uint32_t entry, std::string_view args);
// All of the op's arguments. They last until the entry is used again.
std::string_view end_op_notes(std::uint32_t entry);

}  // namespace contprof::torch
