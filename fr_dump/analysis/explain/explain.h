// This is where every explanation starts: it asks each explainer, and puts their answers together.
#pragma once

#include "fr_dump/analysis/explain/common/explanation.h"

namespace contprof::explain {

// Throws NoSuchRequest.
Explanation explain(const Question& question);

}  // namespace contprof::explain
