#include "dump/export/formats.h"

#include <array>

#include "dump/export/chrome.h"

namespace contprof {

std::span<const ExportFormat> export_formats() {
  static constexpr std::array kFormats{
      ExportFormat{"chrome", ".json", write_chrome, "open it at https://ui.perfetto.dev"},
  };
  return kFormats;
}

}  // namespace contprof
