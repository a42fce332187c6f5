// These match --thread, --category and --name. Each takes terms, of which an event has to match
// one.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/string_map.h"
#include "fr_dump/model/wording.h"
#include "fr_dump/select/selection.h"
#include "recorder/event_names.h"

namespace contprof::select {

// A bit for each term that matches. Terms beyond the 63rd share the last.
using Matches = std::uint64_t;
inline constexpr Matches kOtherMatch = Matches{1} << 63;
constexpr Matches match_of_term(std::size_t index) {
  return index < 63 ? Matches{1} << index : kOtherMatch;
}

// Names with a shell's wildcards.
class Wildcards {
 public:
  Wildcards(std::span<const std::string> lists, bool ignores_case);

  const std::vector<std::string>& terms() const { return terms_; }
  Matches match(const std::string& name) const;

 private:
  // Each term, and each list as a whole, since a name can hold a comma.
  std::vector<std::pair<std::string, Matches>> patterns_;
  std::vector<std::string> terms_;
  int flags_;
};

class ThreadMatcher {
 public:
  explicit ThreadMatcher(std::span<const std::string> lists);

  const std::vector<std::string>& terms() const { return names_.terms(); }
  Matches of_thread(const RecordingInfo& info, std::uint32_t tid) const;
  Matches of_stream(std::uint32_t stream) const;

 private:
  Wildcards names_;
};

class NameMatcher {
 public:
  explicit NameMatcher(std::span<const std::string> lists) : names_(lists, false) {}

  const std::vector<std::string>& terms() const { return names_.terms(); }
  // A kernel also goes by its demangled name, a step by Kineto's, and a stack by each function's.
  Matches match(const Event& event);

 private:
  Matches match(std::string_view name);

  Wildcards names_;
  KernelNames kernels_;
  StringMap<Matches> known_;
};

// Takes the dump's words and Kineto's.
class CategoryMatcher {
 public:
  explicit CategoryMatcher(std::span<const std::string> lists);

  const std::vector<std::string>& terms() const { return terms_; }
  Matches match(const Event& event) const;
  bool can_match(Category category) const;
  // Terms that can only be an imported trace's own categories.
  const std::vector<std::string>& unknown() const { return unknown_; }

 private:
  std::vector<std::string> terms_;
  std::vector<std::string> unknown_;
  std::array<Matches, kCategories.size()> by_category_{};
  Matches runtime_calls_ = 0;
  Matches driver_calls_ = 0;
};

// What an EventFilter shares with its stages.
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

}  // namespace contprof::select
