#include "fr_dump/output/formats.h"

#include <array>

#include "fr_dump/output/frd.h"
#include "fr_dump/output/html/html.h"
#include "fr_dump/output/profile/folded.h"
#include "fr_dump/output/profile/pprof.h"
#include "fr_dump/output/tables/csv.h"
#include "fr_dump/output/tables/sqlite.h"
#include "fr_dump/output/timeline/chrome.h"
#include "fr_dump/output/timeline/perfetto/writer.h"

namespace contprof {

std::span<const ExportFormat> export_formats() {
  static constexpr std::array kFormats{
      ExportFormat{"chrome", ".json", write_chrome, "open it at https://ui.perfetto.dev",
                   kListsEvents},
      ExportFormat{"pprof", ".pprof .pb.gz", write_pprof,
                   "open it with go tool pprof -http :", kBinary},
      ExportFormat{"perfetto", ".pftrace .perfetto-trace .pb", write_perfetto,
                   "open it at https://ui.perfetto.dev", kBinary | kListsEvents},
      ExportFormat{"folded", ".folded", write_folded, "open it at https://speedscope.app"},
      ExportFormat{"sqlite", ".sqlite .db .sqlite3", write_sqlite, "query it with sqlite3",
                   kBinary | kListsEvents},
      ExportFormat{"csv", ".csv", write_csv, "read it with pandas, DuckDB or a spreadsheet",
                   kListsEvents},
      ExportFormat{"csv-excel", "", write_csv_for_excel, "open it with Excel", kListsEvents},
      ExportFormat{"html", ".html .htm", write_html, "open it in a browser"},
      ExportFormat{"frd", ".frd", write_frd, "read it with fr-dump", kBinary | kListsEvents},
  };
  return kFormats;
}

}  // namespace contprof
