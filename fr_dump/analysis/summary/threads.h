// A ThreadCollector finds what each thread was doing at the moment of the trouble.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "fr_dump/analysis/summary/stack_lines.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/model/stack_table.h"

namespace contprof::summary {

struct OpenWork {
  std::string name;
  std::string args;
  std::uint32_t tid = 0;
  double ms = 0;
};

// Stacks are labels, innermost first.
struct ThreadView {
  std::uint32_t tid = 0;
  std::string name;
  std::size_t group = 0;  // threads with equal stacks share one, and are neighbours
  bool in_trouble = false;
  std::vector<OpenWork> open;  // outermost first; of many, those at either end
  std::uint64_t open_count = 0;
  std::vector<std::string> python;
  double there_ms = 0;       // since the Python stack last changed
  double python_age_ms = 0;  // 0, unless sampling had stopped before the moment
  bool holds_gil = false;
  bool on_cpu = false;
  bool is_idle = false;
  std::string state;  // the kernel's; empty without a capture of native stacks
  std::string syscall;
  std::vector<NativeLine> native;
  double native_age_ms = 0;  // 0, unless it is from an earlier capture
  bool python_cut = false;
  bool native_cut = false;
};

struct UncaughtException {
  std::uint32_t tid = 0;
  std::int64_t time_ns = 0;
  std::string args;
  std::vector<std::string> frames;  // innermost first
};

struct ThreadsAtMoment {
  std::int64_t time_ns = 0;
  std::vector<ThreadView> threads;            // the most telling first
  std::vector<UncaughtException> exceptions;  // the last few
};

// May read the source, to find the capture at stacks that was taken during the trouble.
std::int64_t moment_of_trouble(StoredSource& source);

class ThreadCollector {
 public:
  ThreadCollector(RecordingInfo info, std::int64_t moment_ns);

  void add(const Event& event);
  ThreadsAtMoment finish();

 private:
  struct Seen {
    std::int64_t start_ns = 0;
    std::int64_t end_ns = 0;
    Flags flags = 0;
    StackTable::Id stack = 0;
  };
  struct Thread {
    std::int64_t last_ns = 0;
    std::vector<OpenWork> open;
    std::uint64_t open_count = 0;
    std::optional<Seen> python;  // from when the stack became this one
    std::optional<Seen> native;
    std::string_view native_args;
  };

  Thread& thread_of(const Event& event);
  void add_sample(const Event& sample);
  void add_native(const Event& capture);
  void add_open(const Event& range);
  void add_exception(const Event& mark);
  StackTable::Id keep(const Event& event, StackTable::Id like);
  // A thread that is not in trouble may get only its innermost frames.
  std::vector<Frame> frames_of(const Seen& seen, const ThreadView& view, bool& is_cut) const;
  bool is_in_last_capture(const Thread& thread) const;
  void view_python(const Thread& thread, ThreadView& view) const;
  void view_native(const Thread& thread, ThreadView& view) const;
  std::optional<std::uint32_t> thread_in_trouble() const;

  RecordingInfo info_;
  std::int64_t moment_ns_;
  std::int64_t last_sample_ns_ = 0;
  std::int64_t last_capture_ns_ = 0;
  StackTable stacks_{/*longest_text=*/1024};
  std::map<std::uint32_t, Thread> threads_;
  std::vector<UncaughtException> exceptions_;
};

}  // namespace contprof::summary
