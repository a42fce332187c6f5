// The sending end of `contprof ctl`.
#pragma once

#include <string>
#include <vector>

#include "recorder/ring/ring_file.h"

namespace contprof {

struct Answer {
  const RingFile* from;
  bool obeyed;
  std::string text;
};

// Asks all at once, and waits a few seconds. Throws std::invalid_argument if it is too long.
std::vector<Answer> send_command(const RingFiles& rings, const std::vector<std::string>& words);

}  // namespace contprof
