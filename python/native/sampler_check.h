#pragma once

#include <memory>
#include <string>

#include "recorder/sources/python/interpreter_reader.h"

namespace contprof {

struct SamplerCheck {
  std::unique_ptr<InterpreterReader> reader;
  std::string refusal;  // if there is no reader
};

// Makes a reader, and tries it on the calling thread against what Python itself says.
// Needs the GIL, and a Python caller.
SamplerCheck check_sampler();

}  // namespace contprof
