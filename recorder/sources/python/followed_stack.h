#pragma once

#include <vector>

#include "recorder/sources/python/interpreter_reader.h"

namespace contprof {

// One thread's stack, from look to look. Most of a look's cost is making sure that each frame's
// code is still the same object, so that is done less often for outer frames that stay put.
class FollowedStack {
 public:
  const PythonStack& stack() const { return stack_; }

  // False if the stack kept changing under us. stack() stays as it was until accept().
  bool read(InterpreterReader& reader, const PythonThread& thread);
  bool has_changed() const;
  void accept();

 private:
  bool name_new_frames(InterpreterReader& reader);

  PythonStack stack_;
  std::vector<RawFrame> raw_;  // what `stack_` was made from, innermost first
  // What was read: the outermost `kept_` frames of `stack_`, then `rest_`.
  std::vector<RawFrame> next_raw_;
  std::size_t kept_ = 0;
  PythonStack rest_;
  // How many outer frames stayed put through the last series of looks, and through this one.
  std::size_t trusted_ = 0;
  std::size_t steady_ = 0;
  unsigned looks_ = 0;
};

}  // namespace contprof
