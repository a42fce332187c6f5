// The measurements that support a finding.
#pragma once

#include <string>
#include <vector>

#include "dump/causes/examination.h"

namespace contprof::causes {

std::vector<std::string> evidence_for(const Examination& found, const Share& share);

}  // namespace contprof::causes
