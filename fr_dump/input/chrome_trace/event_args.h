// An event's arguments, from JSON to those of the event stream.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "fr_dump/input/chrome_trace/trace_reader.h"
#include "recorder/args.h"
#include "recorder/event.h"

namespace contprof::chrome_trace {

// Like ArgsBuilder, with room for the shapes of an op that takes lists of tensors.
class ArgsPacker {
 public:
  void clear();
  // Leaves out a pair that does not fit, and sets cut().
  void add(std::string_view key, const ArgValue& value);
  // Arrays and objects become JSON text, but for arrays of integers.
  void add_json(std::string_view key, const Value& value);
  // All but the profiler's bookkeeping, and what an event of this category holds elsewhere.
  void add_all(const RawEvent& event, Category category);

  std::string_view bytes() const { return bytes_; }
  bool cut() const { return cut_; }

 private:
  bool read_integers(const Value& array, bool is_of_sizes);

  std::string bytes_;
  bool cut_ = false;
  std::string key_space_;
  std::string text_space_;
  std::vector<std::int64_t> integers_;
};

}  // namespace contprof::chrome_trace
