// This divides steady growth among the lines that hold it, and says what it can of the rest.
#pragma once

#include "fr_dump/analysis/explain/memory/diagnosis.h"

namespace contprof::explain {

Diagnosis diagnose_growth(const MemoryReport& report, const memory::Growth& growth);
Diagnosis diagnose_copies(double bytes);

// "6.1 MiB a step for 43 minutes".
std::string rate_text(const memory::History& history, const memory::Growth& growth);

}  // namespace contprof::explain
