#pragma once

#include <memory>

#include "dump/output.h"

namespace contprof::cli {

// Picks out the labels, headings and changes in a report's plain text. Taking the escapes out
// again gives that text.
std::unique_ptr<Output> coloured(std::unique_ptr<Output> output);

}  // namespace contprof::cli
