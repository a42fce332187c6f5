// Turns the profiler's allocations and releases into the counters that the recorder has.
#pragma once

#include <map>
#include <string>

#include "fr_dump/input/chrome_trace/record.h"

namespace contprof::kineto {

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

}  // namespace contprof::kineto
