#include "fr_dump/output/tables/rows.h"

#include "fr_dump/analysis/stats/covered_time.h"
#include "fr_dump/model/job_clock.h"
#include "fr_dump/output/tables/event_rows.h"

namespace contprof::tables {
namespace {

bool wants_launches(TableSet wanted) {
  return wanted[index_of(Table::kKernels)] || wanted[index_of(Table::kTransfers)] ||
         wanted[index_of(Table::kCudaCalls)] || wanted[index_of(Table::kOtherEvents)];
}

class WantedOnly final : public RowSink {
 public:
  WantedOnly(TableSet wanted, RowSink& sink) : wanted_(wanted), sink_(sink) {}
  void add(Table table, const Row& row) override {
    if (wanted_[index_of(table)]) sink_.add(table, row);
  }

 private:
  TableSet wanted_;
  RowSink& sink_;
};

}  // namespace

bool read_rows(std::span<Process> processes, TableSet wanted, RowSink& sink) {
  const JobClock clock(processes);
  WantedOnly filtered(wanted, sink);
  EventRows rows(filtered, wanted);
  for (Process& process : processes) {
    process.with_source([&](StoredSource& source) {
      std::optional<GpuLinks> links;
      if (wants_launches(wanted)) links.emplace(source);
      rows.begin_process(process, views::CoveredTime::of(source).window,
                         clock.shift_of(process.info()).ns, links ? &*links : nullptr);
      source.read(rows);
    });
  }
  return rows.omits_gaps();
}

}  // namespace contprof::tables
