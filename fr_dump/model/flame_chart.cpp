#include "fr_dump/model/flame_chart.h"

namespace contprof {
namespace {

std::size_t bytes_of(const FrameSlice& slice) {
  return sizeof slice + slice.function.size() + slice.file.size();
}

}  // namespace

void FlameChart::add(const Event& sample) {
  // The last stacks of threads that have exited would otherwise pile up.
  constexpr std::size_t kMostBytes = 64 << 20;
  if (bytes_ > kMostBytes) finish();
  std::vector<FrameSlice>& open = open_[sample.tid];
  std::size_t shared = 0;
  if (!open.empty() && open.front().end_ns == sample.start_ns) {
    while (shared < open.size() && shared < sample.stack.size() &&
           open[shared].line == sample.stack[shared].line &&
           open[shared].function == sample.stack[shared].function &&
           open[shared].file == sample.stack[shared].file) {
      ++shared;
    }
  }
  close_from(open, shared);
  for (const Frame& frame : sample.stack.subspan(shared)) {
    open.push_back({sample.tid, std::string(frame.function), std::string(frame.file), frame.line,
                    sample.start_ns});
    bytes_ += bytes_of(open.back());
  }
  for (FrameSlice& slice : open) {
    slice.end_ns = sample.end_ns;
    slice.samples += sample.number;
    if ((sample.flags & kHoldsGil) != 0) slice.gil_samples += sample.number;
    if ((sample.flags & kOnCpu) != 0) slice.on_cpu_samples += sample.number;
  }
}

void FlameChart::finish() {
  for (auto& [tid, open] : open_) close_from(open, 0);
  open_.clear();
}

void FlameChart::close_from(std::vector<FrameSlice>& open, std::size_t depth) {
  for (std::size_t i = depth; i < open.size(); ++i) {
    emit_(open[i]);
    bytes_ -= bytes_of(open[i]);
  }
  open.resize(depth);
}

}  // namespace contprof
