// One process of a trace, whose JSON has been parsed once, and whose events wait in a file.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "fr_dump/input/chrome_trace/spill.h"
#include "fr_dump/model/recording.h"

namespace contprof::kineto {

struct ImportedProcess {
  RecordingInfo info;
  std::vector<std::string> warnings;
  std::shared_ptr<SpillFile> file;
  std::array<Run, kSectionNames.size()> sections;
  std::uint64_t events = 0;

  Period time() const { return {info.begin_ns, info.end_ns}; }
};

// What it has of `range`, which meets its time.
std::unique_ptr<StoredSource> open_imported(std::shared_ptr<const ImportedProcess> process,
                                            Period range);

}  // namespace contprof::kineto
