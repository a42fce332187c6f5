// These are parts of the recorder's own marks, which tell how threads and processes end, and what
// they wait for. recorder/event_names.h names the marks.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "recorder/args.h"
#include "recorder/event.h"

namespace contprof {

// An OwnedFrame is a Frame that has its text with it. A native one has its module as its file.
struct OwnedFrame {
  std::string function;
  std::string file;
  std::uint32_t line = 0;
};

// Adds `signal` or `status`, from what wait() gives.
void add_wait_status(ArgsBuilder& args, int wait_status);

}  // namespace contprof
