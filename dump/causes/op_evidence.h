// Tells more ops from slower ops, and those from bigger inputs.
#pragma once

#include <string>
#include <vector>

#include "dump/causes/examination.h"

namespace contprof::causes {

std::string op_phrase(const Examination& found, std::string_view op);
void add_op_evidence(const Examination& found, const Share& share, std::vector<std::string>& lines);

}  // namespace contprof::causes
