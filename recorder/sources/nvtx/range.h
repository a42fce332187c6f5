#pragma once

#include "recorder/ring/current.h"
#include "recorder/ring/span.h"
#include "recorder/sources/nvtx/label.h"

namespace contprof::nvtx {

// An open range. It keeps its label, of which the ring may hold only a part until the end.
struct Range {
  OpenSpan span;
  Label label;  // unset unless the span was recorded

  void begin(Flags flags) {
    span = begin_span(label.name.view(), label.args.view(), Category::kNvtx, flags);
  }

  void end(Flags flags) const {
    if (span.epoch == 0) return;
    end_span(span, label.name.view(), label.args.view(), Category::kNvtx, flags);
  }

  // Ends it as unfinished, to make room for a newer one.
  void give_up(Flags flags) const {
    if (current_ring() == nullptr || attached_epoch() != span.epoch) return;
    count_loss(Loss::kTooManyOpen);
    end(flags | kUnfinished);
  }
};

}  // namespace contprof::nvtx
