// EventRows turns the events of one process after another into rows. They have the names and
// categories of the Chrome trace, so that the two agree on counts and times.
#pragma once

#include <cstdint>
#include <string>

#include "dump/events.h"
#include "fr_dump/model/flame_chart.h"
#include "fr_dump/model/gpu_links.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/model/stack_table.h"
#include "fr_dump/model/wording.h"
#include "fr_dump/output/tables/row.h"

namespace contprof::tables {

class EventRows final : public EventSink {
 public:
  EventRows(RowSink& sink, TableSet wanted);

  // `links` may be null if no table of GPU work is wanted.
  void begin_process(const Recording& process, std::int64_t shift_ns, const GpuLinks* links);
  void event(const Event& event) override;
  void end(const RecordingInfo& info) override;

  bool omits_gaps() const { return omits_gaps_; }

 private:
  struct Identity {
    std::int64_t id = 0;
    std::string_view name;
    std::string_view category;
    std::string_view kind;
  };

  void set_common(const Identity& identity, std::uint32_t tid, Period time, Flags flags);
  void set_args(const Event& event);
  void set_span(const Event& span);
  void set_work(const Event& work);
  void set_launch(const GpuLinks::Call* call);
  void set_collective(const Event& collective);
  void set_sample(const Event& sample);
  void set_stack(const Event& event);
  void write_stack(const Event& event);
  void write_frame(const FrameSlice& frame);
  void write_missing_parts(const Coverage& coverage);

  RowSink& sink_;
  TableSet wanted_;
  const Recording* process_ = nullptr;
  const GpuLinks* links_ = nullptr;
  BudgetGaps gaps_;
  bool omits_gaps_ = false;
  std::int64_t shift_ns_ = 0;
  std::int64_t process_id_ = 0;
  std::int64_t ids_before_ = 0;  // the events of earlier processes
  std::int64_t last_id_ = 0;
  std::int64_t last_derived_id_ = 0;  // these count down, as they come between the others
  Row row_;
  std::string made_name_;
  std::string args_;
  std::string request_id_;
  StackTable stacks_;
  std::int64_t stacks_before_ = 0;  // of earlier processes
  std::int64_t last_stack_id_ = 0;
  KernelNames kernel_names_;
  FlameChart flames_;
};

// The rows that describe a process, as opposed to its events.
// Those of `processes`, `threads` and `losses`. The row already says which process it is, and has
// what only its events can tell.
void write_process_rows(const RecordingInfo& info, std::int64_t shift_ns, Row& row, RowSink& sink);

}  // namespace contprof::tables
