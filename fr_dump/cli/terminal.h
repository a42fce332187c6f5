// These write to stderr: messages, and a progress bar if that is a terminal and the work takes
// long.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "fr_dump/model/recording.h"

namespace contprof::cli {

// These write a line on stderr.
void tell(const std::string& message);
void warn(const std::string& message);

// It is a terminal that takes escapes.
bool is_capable_terminal(int file);
// And NO_COLOR does not forbid it.
bool takes_colour(int file);

// A line on stderr that the next replaces, and that tell() erases. Any thread may call these.
void show_status(std::string_view text);
void erase_status();
// For good, because other output may reach the same terminal.
void end_status();

class ProgressBar {
 public:
  // Until a watched process is read, the bar shows how much of these files has been.
  explicit ProgressBar(const std::vector<std::string>& paths);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // Makes each read of these processes move the bar.
  void watch(std::vector<Recording>& processes);

  struct State;

 private:
  std::shared_ptr<State> state_;  // null without a terminal
};

}  // namespace contprof::cli
