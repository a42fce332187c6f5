// Puts a share of the time into words.
#pragma once

#include <string>

#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/analysis/explain/slow_span/examination.h"

namespace contprof::causes {

// "flush (exporter.py:57)".
std::string place_text(const CodeLine& at);
CodeLine line_of(const Frame& frame);
Finding finding_of(const Examination& found, const Share& share);

}  // namespace contprof::causes
