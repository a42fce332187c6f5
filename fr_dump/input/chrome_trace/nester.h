// A Nester finds the ranges that break their thread's nesting, and flags them as overlapping. It
// and MemoryCounters also add up the trace's allocations.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "fr_dump/input/chrome_trace/record.h"

namespace contprof::chrome_trace {

// Records come by start, the longer first, and `track` stands for their thread.
class Nester {
 public:
  Nester(std::size_t most_bytes, RecordVisitor emit)
      : bytes_left_(static_cast<std::int64_t>(most_bytes)), emit_(std::move(emit)) {}

  void add(Record range);
  // Counts an allocation or a release for the innermost op around it.
  void add_memory(const Head& change);
  void finish();

 private:
  struct Open {
    std::int64_t end_ns;
    std::size_t offset;
    Category category;
    std::uint64_t allocated = 0;
    std::uint64_t freed = 0;
  };
  struct Stack {
    std::vector<Open> open;
    std::string bytes;

    std::int64_t capacity() const {
      return static_cast<std::int64_t>(bytes.capacity() + open.capacity() * sizeof(Open));
    }
  };

  Stack& stack_after(std::uint32_t thread, std::int64_t ns);
  bool make_way(Stack& stack, const Head& range);
  void pop(Stack& stack, Flags flags);

  std::int64_t bytes_left_;
  RecordVisitor emit_;
  std::vector<Stack> stacks_;
  std::string args_;
};

// Turns the profiler's allocations and releases into the counters that the recorder has.
class MemoryCounters {
 public:
  explicit MemoryCounters(RecordVisitor emit) : emit_(std::move(emit)) {}

  // In order of time.
  void add(const Record& change);

 private:
  struct Totals {
    std::uint64_t allocated = 0;
    std::uint64_t reserved = 0;
  };

  void emit(const Record& change, std::string_view what, std::uint64_t bytes);

  RecordVisitor emit_;
  std::map<std::pair<std::uint32_t, std::string>, Totals> totals_;  // by process and device
};

}  // namespace contprof::chrome_trace
