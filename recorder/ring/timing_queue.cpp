#include "recorder/ring/timing_queue.h"

#include <algorithm>

#include "recorder/pace/phases.h"

namespace contprof {

std::vector<TimedRange> TimingQueue::take_all() {
  std::vector<TimedRange> taken;
  const std::uint64_t end = next_.load(kRelaxed);
  for (taken_ = std::max(taken_ + kCells, end) - kCells; taken_ < end; ++taken_) {
    const std::optional<Cell> cell = cells_[taken_ % kCells].try_load();
    if (!cell || cell->lap != lap_of(taken_)) continue;
    const std::string_view args(cell->args.data(), cell->args_bytes);
    taken.push_back({cell->start, cell->end, cell->number, pace::size_of(args),
                     padded<sizeof TimedRange::phase>(text_arg(args, "phase")), cell->name_id,
                     cell->category, pace::is_of_request(cell->category, args)});
  }
  return taken;
}

}  // namespace contprof
