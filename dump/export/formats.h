// The formats that `fr-dump --to` knows.
#pragma once

#include <span>
#include <string_view>

#include "dump/export/options.h"
#include "dump/output.h"
#include "dump/process.h"

namespace contprof {

struct ExportFormat {
  std::string_view name;
  std::string_view extensions;  // with spaces between them: ".sqlite .db"
  void (*write)(std::span<Process> processes, const ExportOptions& options, Output& output);
  std::string_view how_to_open;
  bool takes_several = true;  // processes
};

std::span<const ExportFormat> export_formats();

}  // namespace contprof
