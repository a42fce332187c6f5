// Sorts any number of records in a fixed amount of memory, by merging sorted runs from a file.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "fr_dump/input/chrome_trace/bounds.h"
#include "fr_dump/input/chrome_trace/spill.h"

namespace contprof::kineto {

class Sorter {
 public:
  using Key = std::array<std::int64_t, 4>;
  using KeyOf = Key (*)(const Head&);

  Sorter(KeyOf key_of, const Limits& limits) : key_of_(key_of), limits_(limits) {}

  void add(const Record& record);
  // Gives them in order, and frees all that it holds.
  void drain(const RecordVisitor& visit);

 private:
  struct Entry {
    Key key;
    std::size_t offset;
  };

  void drain_memory(const RecordVisitor& visit);
  void spill();
  void merge(std::span<const Run> runs, const RecordVisitor& visit) const;

  KeyOf key_of_;
  Limits limits_;
  std::string bytes_;
  std::vector<Entry> entries_;
  SpillFile file_;
  std::vector<Run> runs_;
};

}  // namespace contprof::kineto
