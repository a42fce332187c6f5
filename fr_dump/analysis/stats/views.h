// The analyses of one process, as plain data. They take one pass, and bounded memory.
#pragma once

#include <memory>

#include "fr_dump/analysis/stats/gpu_time.h"
#include "fr_dump/analysis/stats/kernels.h"
#include "fr_dump/analysis/stats/operators.h"
#include "fr_dump/analysis/stats/steps.h"
#include "fr_dump/analysis/stats/trend.h"
#include "fr_dump/model/gpu_errors.h"

namespace contprof::views {

struct InputPipeline {
  Trend waits;               // for a DataLoader, in ms
  double in_process_ms = 0;  // the part in which it had no workers
};

struct Views {
  CoveredTime covered;
  Steps steps;
  Operators operators;
  Kernels kernels;
  std::vector<DeviceTime> devices;
  GpuErrors gpu_errors;
  TopRows<Timing> gaps;  // by reason
  TopRows<Trend> counters;
  InputPipeline input;
  TopRows<TransferRow> collectives;
  std::uint64_t collective_count = 0;
  double collective_ms = 0;
  TopRows<Timing> ranges;          // steps, spans, annotations, observations and NVTX ranges
  TopRows<Timing> recompilations;  // by function
};

// The name under which a range is listed.
std::string_view range_name(const Event& range);

// Takes all of a source's events, in any order.
class ViewsBuilder final : public EventSink {
 public:
  ViewsBuilder(StoredSource& source, const Interest& interest);
  ~ViewsBuilder() override;

  bool wants(Section /*section*/, std::int64_t /*begin_ns*/, std::int64_t end_ns) const override {
    return end_ns >= from_ns_;
  }
  void event(const Event& event) override;
  Views finish();

 private:
  struct Tables;
  std::unique_ptr<Tables> tables_;
  std::int64_t from_ns_;
};

}  // namespace contprof::views
