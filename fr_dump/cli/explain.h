// fr-dump --explain.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/cli/arguments.h"

namespace contprof::cli {

void explain(const std::vector<std::string>& inputs, const Arguments& arguments);
std::optional<Explanation> explanation_for_summary(std::span<Process> processes,
                                                   const Arguments& arguments);

}  // namespace contprof::cli
