// A Failure is the end of a thread or a process, as all the recordings of an incident tell of it.
#pragma once

#include "fr_dump/analysis/explain/common/code_path.h"

namespace contprof::explain {

struct Failure {
  enum class Kind : std::uint8_t { kException, kSignal, kKill, kExit };

  Kind kind = Kind::kException;
  Recording* recording = nullptr;  // its own, or else that of a process which saw it end
  bool has_own_recording = false;
  std::uint32_t pid = 0;
  std::uint32_t tid = 0;     // 0 if it is of the whole process
  std::int64_t time_ns = 0;  // on the recording's clock
  bool is_trigger = false;   // a dump was made of it
  // It is what a process does when another has failed, such as to lose a connection.
  bool is_effect = false;
  // Programs do this in their ordinary course, so it tells only beside other trouble.
  bool is_ordinary = false;
  bool is_clean = false;       // it exited with status 0
  std::string signal;          // that ended it, if that is known
  bool is_deliberate = false;  // another recorded process sent the signal
  bool has_sender = false;     // that, or it sent the signal itself
  std::string args;            // of the mark of its exception or fatal signal
  std::uint32_t blames_pid = 0;

  std::string who;
  std::string what;  // "died of OSError (ENOSPC: No space left on device)"
  CodePath path;
  std::vector<std::string> evidence;
  std::string advice;

  std::string text() const;
  Finding finding() const;
};

// They are in no order. This reads the overviews of a bounded number of the recordings.
std::vector<Failure> failures_in(std::span<Recording> recordings);

bool is_of_death(const Trigger& trigger);
Finding stopped_finding(const std::string& who, const CodePath& path);

}  // namespace contprof::explain
