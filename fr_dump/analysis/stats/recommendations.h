#pragma once

#include <string>
#include <vector>

#include "fr_dump/analysis/stats/views.h"

namespace contprof::views {

struct Recommendation {
  std::string topic;  // docs/report.md lists them
  std::string advice;
  std::string evidence;
  double share = 0;  // of the time that is at stake
};

// What would speed up all steps, not only a slow one. The few with the most at stake.
std::vector<Recommendation> recommend(const Views& views);

}  // namespace contprof::views
