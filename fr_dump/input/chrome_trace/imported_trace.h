// An ImportedProcess is one process of a trace, whose JSON has been parsed once, and whose events
// wait in a file.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "fr_dump/input/chrome_trace/record.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/model/spill/record_file.h"
#include "fr_dump/model/stack_table.h"

namespace contprof::chrome_trace {

struct ImportedEvents {
  RecordFile<Record> file;
  StackTable stacks;
};

struct ImportedProcess {
  RecordingInfo info;
  std::vector<std::string> warnings;
  std::shared_ptr<const ImportedEvents> store;
  std::array<Run, kSectionNames.size()> sections;
  std::uint64_t events = 0;
};

// What it has of `range`, which meets its time.
std::unique_ptr<StoredSource> open_imported(std::shared_ptr<const ImportedProcess> process,
                                            Period range);

}  // namespace contprof::chrome_trace
