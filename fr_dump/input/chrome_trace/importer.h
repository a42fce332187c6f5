// Chrome traces, as torch.profiler writes them, as an input. docs/importing.md is the manual.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "fr_dump/input/chrome_trace/bounds.h"
#include "fr_dump/input/chrome_trace/imported_trace.h"
#include "fr_dump/input/common/text_reader.h"

namespace contprof::kineto {

// All that one importer has read shares a temporary file, so a thousand ranks take one descriptor.
class Importer {
 public:
  using Processes = std::vector<std::shared_ptr<const ImportedProcess>>;

  explicit Importer(Limits limits = {}) : limits_(limits) {}

  // "-" is stdin. Throws BadTrace, with the path, if the fault is in the content.
  Processes import_file(const std::string& path);
  // Throws BadTrace.
  Processes import_text(TraceText::Read read);

 private:
  Limits limits_;
  std::shared_ptr<SpillFile> file_ = std::make_shared<SpillFile>();
};

}  // namespace contprof::kineto
