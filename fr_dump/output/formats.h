// This is the registry of the formats that `fr-dump --to` knows.
#pragma once

#include <span>
#include <string_view>

#include "dump/output.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/common/exporter.h"

namespace contprof {

using FormatTraits = unsigned;
// A terminal is refused it.
inline constexpr FormatTraits kBinary = 1;
// It lists events, and adds none up, so --max-size may drop some.
inline constexpr FormatTraits kListsEvents = 2;
// The Perfetto UI opens it.
inline constexpr FormatTraits kTimeline = 4;
// It explains the span that --request names, so that flag cuts nothing.
inline constexpr FormatTraits kExplains = 8;

struct ExportFormat {
  std::string_view name;
  std::string_view extensions;  // with spaces between them: ".sqlite .db"
  void (*write)(std::span<Recording> processes, const ExportOptions& options, Output& output);
  std::string_view how_to_open;
  FormatTraits traits = 0;

  bool has(FormatTraits trait) const { return (traits & trait) != 0; }
};

std::span<const ExportFormat> export_formats();

}  // namespace contprof
