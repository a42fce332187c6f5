// What an EventFilter shares with its stages.
#pragma once

#include "dump/select/matchers.h"
#include "dump/select/selection.h"

namespace contprof::selecting {

struct Criteria {
  explicit Criteria(const Selection& selection)
      : flags(selection.filter_flags()),
        threads(selection.threads),
        categories(selection.categories),
        names(selection.names),
        min_ns(selection.min_duration_ns()) {}

  std::string flags;
  ThreadMatcher threads;
  CategoryMatcher categories;
  NameMatcher names;
  std::int64_t min_ns;

  Matches used_threads = 0;
  Matches used_categories = 0;
  Matches used_names = 0;
};

}  // namespace contprof::selecting
