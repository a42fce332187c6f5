// Tells more ops from slower ops, and those from bigger inputs.
#pragma once

#include <string>
#include <vector>

#include "fr_dump/analysis/explain/slow_span/examination.h"

namespace contprof::causes {

// The op with the most extra time, where some of the times are in gaps. Null if none is sure.
const Label* op_despite_gaps(const Examination& found, const Share& share);
std::string op_phrase(const Examination& found, const Share& share, std::string_view op);
void add_op_evidence(const Examination& found, const Share& share, std::vector<std::string>& lines);

}  // namespace contprof::causes
