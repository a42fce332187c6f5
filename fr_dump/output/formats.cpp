#include "fr_dump/output/formats.h"

#include <array>

#include "dump/frd/writer.h"
#include "fr_dump/input/frd/merged.h"
#include "fr_dump/input/joined.h"
#include "fr_dump/output/html/report.h"
#include "fr_dump/output/profile/profile.h"
#include "fr_dump/output/tables/writers.h"
#include "fr_dump/output/timeline/perfetto/writer.h"
#include "fr_dump/output/timeline/trace_layout.h"

namespace contprof {
namespace {

class AttachingStage final : public ForwardingSink {
 public:
  AttachingStage(EventSink& next, const StoredSource& source)
      : ForwardingSink(next), source_(source) {}

  void end(const RecordingInfo& info) override {
    RecordingInfo with_attachments = info;
    with_attachments.attachments.merge(source_.attachments());
    next().end(with_attachments);
  }

 private:
  const StoredSource& source_;
};

void write_one_dump(Recording& process, Output& output) {
  frd::Writer writer(output);
  if (const Coverage& coverage = process.coverage(); coverage.is_cut) {
    frd::Checkpoint held;
    held.time = coverage.range;
    for (const Lane lane : kLanes) {
      for (const Period& time : coverage.lane(lane).items) {
        held.whole.push_back({std::string(name_of(lane)), time});
      }
    }
    writer.put_in_footer(std::move(held));
  }
  process.with_source([&writer](StoredSource& source) {
    AttachingStage stage(writer, source);
    source.read(stage);
  });
}

}  // namespace

void write_frd(std::span<Recording> processes, const ExportOptions& /*options*/, Output& output) {
  std::vector<JoinedRecording> joined = join_overlapping(processes);
  if (joined.size() == 1) return write_one_dump(joined.front().process(), output);
  frd::write_merged(output, joined.size(), [&joined](std::size_t index, Output& member) {
    write_one_dump(joined[index].process(), member);
  });
}

std::span<const ExportFormat> export_formats() {
  static constexpr std::array kFormats{
      ExportFormat{"chrome", ".json", timeline::write_chrome, "open it at https://ui.perfetto.dev",
                   kListsEvents | kTimeline},
      ExportFormat{"pprof", ".pprof .pb.gz", profile::write_pprof,
                   "open it with go tool pprof -http :", kBinary},
      ExportFormat{"perfetto", ".pftrace .perfetto-trace .pb", timeline::perfetto::write_perfetto,
                   "open it at https://ui.perfetto.dev", kBinary | kListsEvents | kTimeline},
      ExportFormat{"folded", ".folded", profile::write_folded, "open it at https://speedscope.app"},
      ExportFormat{"sqlite", ".sqlite .db .sqlite3", tables::write_sqlite, "query it with sqlite3",
                   kBinary | kListsEvents},
      ExportFormat{"csv", ".csv", tables::write_csv, "read it with pandas, DuckDB or a spreadsheet",
                   kListsEvents},
      ExportFormat{"csv-excel", "", tables::write_csv_for_excel, "open it with Excel",
                   kListsEvents},
      ExportFormat{"html", ".html .htm", html::write_html, "open it in a browser", kExplains},
      ExportFormat{"frd", ".frd", write_frd, "read it with fr-dump", kBinary | kListsEvents},
  };
  return kFormats;
}

}  // namespace contprof
