// The formats that `fr-dump --to` knows.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "dump/output.h"
#include "dump/recording.h"

namespace contprof {

struct ExportFormat {
  std::string_view name;
  std::string_view extension;
  std::unique_ptr<EventSink> (*make)(Output& output);
  std::string_view how_to_open;
};

std::span<const ExportFormat> export_formats();

}  // namespace contprof
