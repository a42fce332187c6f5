// What `shapes` and `memory_by_op` add to an op. An OpenEntry has too little room, so it is kept
// here, by the entry's index, until the op ends.
#pragma once

#include <cstdint>
#include <string_view>

#include "recorder/args.h"
#include "recorder/sources/torch/abi.h"

namespace contprof::op_notes {

struct Kinds {
  bool shapes = false;
  bool memory = false;

  bool any() const { return shapes || memory; }
  bool operator==(const Kinds&) const = default;
};

// Returns those that this torch allows. Callers of these two take turns.
Kinds turn_on(Kinds wanted, void* library, const torch_abi::Api& api);
void turn_off();

// In a start callback that asked for inputs.
void describe_inputs(ArgsBuilder& args, const torch_abi::RecordFunction& function);
void begin(std::uint32_t entry, std::string_view args);
// All of the op's arguments. They last until the entry is used again.
std::string_view end(std::uint32_t entry);

}  // namespace contprof::op_notes
