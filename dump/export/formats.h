// The formats that `fr-dump --to` knows.
#pragma once

#include <span>
#include <string_view>

#include "dump/output.h"
#include "dump/recording.h"

namespace contprof {

struct ExportFormat {
  std::string_view name;
  std::string_view extension;
  void (*write)(EventSource& source, Output& output);  // may read the source several times
  std::string_view how_to_open;
};

std::span<const ExportFormat> export_formats();

}  // namespace contprof
