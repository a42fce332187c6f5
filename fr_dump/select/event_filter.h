// An EventFilter applies --thread, --category, --name and --min-duration. An event has to pass all
// that are given.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "fr_dump/model/recording.h"
#include "fr_dump/select/matchers.h"
#include "fr_dump/select/selection.h"

namespace contprof::select {

class EventFilter {
 public:
  explicit EventFilter(const Selection& selection);

  Recording applied_to(const Recording& process) const;
  // Reads up to the first event that passes.
  bool passes_any(std::span<Recording> unfiltered) const;
  // Throws an error that says what there is to select.
  [[noreturn]] void refuse(std::span<Recording> unfiltered) const;
  // A warning for each term that no event has passed by, in all reads so far.
  std::vector<std::string> unused_terms() const;

 private:
  std::shared_ptr<Criteria> criteria_;
};

}  // namespace contprof::select
