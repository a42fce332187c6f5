// A StackTable numbers frames and stacks, and lets them outlive the events that brought them. Its
// memory is bounded, so equal ones share a number unless many megabytes of others came between.
#pragma once

#include <vector>

#include "base/text.h"
#include "fr_dump/model/spill/text_store.h"
#include "recorder/event.h"

namespace contprof {

// Numbers count up from 1, and 0 is the empty stack. Views last as long as the table.
class StackTable {
 public:
  using Id = TextStore::Id;

  explicit StackTable(std::size_t longest_text = SIZE_MAX) : longest_text_(longest_text) {}

  std::string_view keep(std::string_view text) { return texts_[text_id(text)]; }
  Id frame_id(const Frame& frame);
  // A range stands in a stack as a frame with only a name.
  Id frame_id(std::string_view name) { return frame_id(Frame{name, {}, 0}); }
  Id stack_id(std::span<const Id> frames);
  // It is quicker for the outer frames that it shares with the stack `like`, or else the last one.
  Id stack_id(std::span<const Frame> frames, Id like = 0);

  Frame frame(Id id) const;
  // These two are outermost first.
  std::span<const Id> frame_ids(Id stack) const;
  std::vector<Frame> frames(Id stack) const;

 private:
  Id text_id(std::string_view text) { return texts_.intern(cut_utf8(text, longest_text_)); }

  std::size_t longest_text_;
  TextStore texts_;
  TextStore frames_;  // each is a function, a file and a line
  TextStore stacks_;
  Id last_ = 0;
  std::vector<Id> ids_;
};

inline bool is_same_function(const Frame& a, const Frame& b) {
  return a.function == b.function && a.file == b.file;
}

inline bool is_same_line(const Frame& a, const Frame& b) {
  return is_same_function(a, b) && a.line == b.line;
}

}  // namespace contprof
