#pragma once

#include <unistd.h>

#include "dump/output.h"

namespace contprof::tables {

inline bool is_terminal(const Output& output) {
  return dynamic_cast<const StreamOutput*>(&output) != nullptr && isatty(STDOUT_FILENO) != 0;
}

}  // namespace contprof::tables
