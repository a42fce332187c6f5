// An Importer reads Chrome traces, as torch.profiler writes them. docs/importing.md is the manual.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fr_dump/input/chrome_trace/imported_trace.h"
#include "fr_dump/input/chrome_trace/record.h"
#include "fr_dump/input/common/text_reader.h"

namespace contprof::chrome_trace {

// All that one importer has read shares a temporary file, so a thousand ranks take one descriptor.
class Importer {
 public:
  using Processes = std::vector<std::shared_ptr<const ImportedProcess>>;

  explicit Importer(Limits limits = {}) : limits_(limits) {}

  // "-" is stdin. Throws BadTrace, with the path, if the fault is in the content.
  Processes import_file(const std::string& path);
  // Throws BadTrace.
  Processes import_text(ReadBytes read);

 private:
  Limits limits_;
  std::shared_ptr<ImportedEvents> store_ = std::make_shared<ImportedEvents>();
};

// Whether a file that begins with these bytes looks like a trace.
bool is_head_of_trace(std::string_view bytes);

}  // namespace contprof::chrome_trace
