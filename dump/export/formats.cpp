#include "dump/export/formats.h"

#include <array>

#include "dump/export/chrome.h"
#include "dump/export/frd.h"

namespace contprof {

std::span<const ExportFormat> export_formats() {
  static constexpr std::array kFormats{
      ExportFormat{"chrome", ".json", write_chrome, "open it at https://ui.perfetto.dev"},
      ExportFormat{"frd", ".frd", write_frd, "read it with fr-dump", false},
  };
  return kFormats;
}

}  // namespace contprof
