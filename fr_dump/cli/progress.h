// A progress bar on stderr, if that is a terminal and the work takes long.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fr_dump/model/recording.h"

namespace contprof::cli {

class Progress {
 public:
  // Until a watched process is read, the bar shows how much of these files has been.
  explicit Progress(const std::vector<std::string>& paths);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Makes each read of these processes move the bar.
  void watch(std::vector<Process>& processes);

  struct State;

 private:
  std::shared_ptr<State> state_;  // null without a terminal
};

}  // namespace contprof::cli
