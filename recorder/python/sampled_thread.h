#pragma once

#include <cstdint>
#include <optional>

#include "recorder/python/interpreter_reader.h"
#include "recorder/ring/writer.h"

namespace contprof {

// The time that one round of sampling stands for.
struct Round {
  Ticks start;
  Ticks end;
  Address gil_holder;
};

// They may refer to the stack's text.
std::vector<RecordFrame> record_frames(const PythonStack& stack, const Writer& writer);

// One Python thread's samples. Equal samples in a row make one record, and a record leaves
// out the frames that it shares with the one before, so an idle thread costs almost nothing.
class SampledThread {
 public:
  explicit SampledThread(const PythonThread& thread) : thread_(thread) {}

  std::uint32_t tid() const { return thread_.tid; }
  void sample(const Round& round, InterpreterReader& reader, Writer& writer);
  void flush(Writer& writer);

 private:
  bool is_on_cpu(std::int64_t cpu_ns, Ticks elapsed) const;

  PythonThread thread_;
  std::optional<std::int64_t> cpu_ns_;  // when `stack_` was read
  PythonStack stack_;
  Flags flags_ = 0;
  // The run that is not written yet.
  Ticks run_start_ = 0;
  Ticks run_end_ = 0;
  std::uint64_t run_samples_ = 0;
  Ticks longest_run_ = 0;
  // What `stack_` shares with the stack that was written last.
  std::size_t shared_frames_ = 0;
  std::uint64_t shared_in_chunk_ = 0;
};

}  // namespace contprof
