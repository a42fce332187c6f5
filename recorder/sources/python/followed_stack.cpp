#include "recorder/sources/python/followed_stack.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace contprof {

bool FollowedStack::read(InterpreterReader& reader, const PythonThread& thread) {
  constexpr int kAttempts = 8;
  for (int attempt = 1; attempt <= kAttempts; ++attempt) {
    rest_.frames.clear();
    if (!reader.read_frames(thread, next_raw_, rest_.cut)) continue;
    // A generator that yields as it is read loses the link to its caller. A thread can also have
    // a new outermost frame, but then every attempt says so.
    const bool has_lost_its_callers = !next_raw_.empty() && next_raw_.size() <= raw_.size() &&
                                      !stack_.cut && next_raw_.back().code != raw_.back().code;
    if ((!has_lost_its_callers || attempt == kAttempts) && name_new_frames(reader)) return true;
  }
  return false;
}

bool FollowedStack::name_new_frames(InterpreterReader& reader) {
  const std::size_t same =
      std::mismatch(raw_.rbegin(), raw_.rend(), next_raw_.rbegin(), next_raw_.rend()).first -
      raw_.rbegin();
  // The first look of a series checks all. Every look checks the innermost frame.
  const bool may_keep = looks_ != 0 && !next_raw_.empty() && raw_.size() == stack_.frames.size();
  kept_ = may_keep ? std::min({same, trusted_, next_raw_.size() - 1}) : 0;
  return reader.name_frames(std::span(next_raw_).first(next_raw_.size() - kept_), rest_);
}

bool FollowedStack::has_changed() const {
  return rest_.cut != stack_.cut || !std::equal(stack_.frames.begin() + kept_, stack_.frames.end(),
                                                rest_.frames.begin(), rest_.frames.end());
}

void FollowedStack::accept() {
  constexpr unsigned kLooksInSeries = 16;
  const auto [old_end, fresh] = std::mismatch(stack_.frames.begin() + kept_, stack_.frames.end(),
                                              rest_.frames.begin(), rest_.frames.end());
  stack_.frames.erase(old_end, stack_.frames.end());
  trusted_ = std::min(trusted_, stack_.frames.size());
  steady_ = std::min(steady_, stack_.frames.size());
  std::move(fresh, rest_.frames.end(), std::back_inserter(stack_.frames));
  rest_.frames.clear();
  stack_.cut = rest_.cut;
  raw_.swap(next_raw_);
  if (looks_ == 0) trusted_ = std::exchange(steady_, stack_.frames.size());
  looks_ = (looks_ + 1) % kLooksInSeries;
}

}  // namespace contprof
