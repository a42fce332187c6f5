// What an EventFilter shares with its stages.
#pragma once

#include "fr_dump/select/matchers.h"
#include "fr_dump/select/selection.h"
#include "recorder/budget/gap.h"
#include "recorder/event_names.h"

namespace contprof::selecting {

struct Criteria {
  explicit Criteria(const Selection& selection)
      : flags(selection.filter_flags()),
        threads(selection.threads),
        categories(selection.categories),
        names(selection.names),
        min_ns(selection.min_duration_ns()) {}

  template <typename Test>
  bool allows_any(Test test) const {
    for (std::size_t i = 0; i < kCategories.size(); ++i) {
      const auto category = static_cast<Category>(i);
      if (test(category) && (categories.terms().empty() || categories.can_match(category)))
        return true;
    }
    return false;
  }

  // Whether events that would match can be missing from the time of this `gap` event.
  bool is_hidden_by(const Event& gap) const {
    return allows_any([&gap](Category category) {
      if (gap.name == kOpGapName) return category == Category::kOp;
      if (gap.name == kGpuGapName) return category == Category::kCudaCall || is_on_device(category);
      return category != Category::kGap;
    });
  }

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
