#pragma once

#include "triggers/dumper.h"

namespace contprof {

// Turns the flags that signal handlers set into dumps. It has no thread of its own.
class SignalDesk {
 public:
  explicit SignalDesk(Dumper& dumper) : dumper_(dumper) {}

  // Returns when it is next due.
  Ticks serve(Ticks time);
  // Submits what is waiting for its turn.
  void finish();

 private:
  void submit_dump(Ticks time);

  Dumper& dumper_;
  int signal_ = 0;  // that has arrived and awaits its turn
  Ticks next_dump_ = 0;
  DumpResult last_dump_;
};

}  // namespace contprof
