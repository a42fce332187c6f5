// A FlameChart turns samples into nested slices. Viewers break ties by order, so of slices that end
// together the outer comes first.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "recorder/event.h"

namespace contprof {

// A frame that consecutive samples of one thread share.
struct FrameSlice {
  std::uint32_t tid = 0;
  std::string function;
  std::string file;
  std::uint32_t line = 0;
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  std::uint64_t samples = 0;
  std::uint64_t gil_samples = 0;
  std::uint64_t on_cpu_samples = 0;
};

class FlameChart {
 public:
  using Emit = std::function<void(const FrameSlice&)>;

  explicit FlameChart(Emit emit) : emit_(std::move(emit)) {}

  void add(const Event& sample);
  void finish();

 private:
  void close_from(std::vector<FrameSlice>& open, std::size_t depth);

  Emit emit_;
  std::size_t bytes_ = 0;                                  // of the open slices
  std::map<std::uint32_t, std::vector<FrameSlice>> open_;  // by thread, outermost first
};

}  // namespace contprof
