// These put a contribution into words, with the measurements that support it.
#pragma once

#include <string>
#include <vector>

#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/analysis/explain/slow_span/span_analysis.h"

namespace contprof::explain {

// "flush (exporter.py:57)".
std::string place_text(const CodeLine& at);
CodeLine line_of(const Frame& frame);
Finding finding_of(const SpanAnalysis& analysis, const Contribution& contribution);

// The measurements that support a finding.
std::vector<std::string> evidence_for(const SpanAnalysis& analysis,
                                      const Contribution& contribution);

}  // namespace contprof::explain
