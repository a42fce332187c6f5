// The measurements that support a finding.
#pragma once

#include <string>
#include <vector>

#include "dump/causes/examination.h"

namespace contprof::causes {

std::vector<std::string> evidence_for(const Examination& found, const Share& share);
// Whether there were more of these ops than usual, or bigger inputs, or they were slower.
std::string op_phrase(const Examination& found, std::string_view op);
// The one that the thread waited in longest. Empty if unknown.
std::string_view system_call_of(const Examination& found, const Share& share);
// The counter's highest value in that time.
double highest(const std::vector<Reading>& readings, Period time);

}  // namespace contprof::causes
