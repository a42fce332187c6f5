// Recordings are the processes that the command line selects. Every command gets its own from here.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fr_dump/cli/arguments.h"
#include "fr_dump/cli/terminal.h"
#include "fr_dump/input/recording_files.h"
#include "fr_dump/select/event_filter.h"
#include "fr_dump/select/request.h"
#include "fr_dump/select/thinning.h"

namespace contprof::cli {

class Recordings {
 public:
  // `paths` are files, as resolve_inputs() gives them. Throws if the selection matches nothing.
  Recordings(const std::vector<std::string>& paths, const Arguments& arguments);

  // The triggering one first.
  std::span<Recording> processes() { return processes_; }
  // Selected by a range of time and by rank alone: an explanation needs the baseline too.
  std::span<Recording> unfiltered() { return unfiltered_; }
  const JobClock& clock() const { return files_.clock(); }
  // The request, or else the trigger.
  select::Focus focus() const;
  // The flags that would select the same again, for a shell, each after a space.
  std::string flags() const;
  // With --diff, one side may have nothing that matches.
  bool matches_nothing() const { return matches_nothing_; }
  [[noreturn]] void refuse_no_match();
  // Once they have been read.
  void tell_warnings(bool of_ranks = true);

 private:
  std::vector<Recording> cut_to(std::optional<Period> time);
  std::vector<Recording> of_ranks(std::vector<Recording> processes);
  void select_time();

  const Arguments& arguments_;
  ProgressBar progress_;
  std::vector<std::string> warnings_;
  RecordingFiles files_;
  std::optional<Period> range_;
  std::optional<select::Request> request_;
  std::optional<select::EventFilter> filter_;
  std::vector<Recording> unfiltered_;
  std::vector<Recording> before_filter_;
  std::vector<Recording> processes_;
  bool matches_nothing_ = false;
};

}  // namespace contprof::cli
