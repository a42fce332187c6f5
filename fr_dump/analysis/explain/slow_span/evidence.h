// The measurements that support a finding.
#pragma once

#include <string>
#include <vector>

#include "fr_dump/analysis/explain/slow_span/examination.h"

namespace contprof::causes {

std::vector<std::string> evidence_for(const Examination& found, const Share& share);

}  // namespace contprof::causes
