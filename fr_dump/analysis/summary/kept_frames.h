#pragma once

#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/string_map.h"
#include "recorder/event.h"

namespace contprof {

// Lets stacks outlive the events that brought them, in bounded memory.
class KeptFrames {
 public:
  std::string_view keep(std::string_view text);
  // Makes `kept` the innermost frames of `stack`. False if it already was.
  bool update(std::vector<Frame>& kept, std::span<const Frame> stack);

 private:
  std::unordered_set<std::string, StringHash, std::equal_to<>> texts_;
  std::size_t bytes_ = 0;
};

// With "..." in place of what is too much.
std::string short_text(std::string_view text, std::size_t longest = 100);

// These give labels, innermost first.
std::vector<std::string> python_labels(std::span<const Frame> stack);
// Each run of the interpreter's frames becomes one, and the code that starts threads is left
// out. So is a crashed thread's signal handler.
std::vector<std::string> native_labels(std::span<const Frame> stack, bool crashed);

}  // namespace contprof
