// These put a contribution into words, with the measurements that support it.
#pragma once

#include <string>
#include <vector>

#include "fr_dump/analysis/explain/common/code_path.h"
#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/analysis/explain/slow_span/span_analysis.h"

namespace contprof::explain {

Finding finding_of(const SpanAnalysis& analysis, const Contribution& contribution);

// The measurements that support a finding.
std::vector<std::string> evidence_for(const SpanAnalysis& analysis,
                                      const Contribution& contribution);

// Adds why work was slow where that is known, and the place under a framework where it differs.
void add_reasons(const SpanAnalysis& analysis, const Contribution& contribution, Finding& finding);

}  // namespace contprof::explain
