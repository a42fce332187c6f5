// A SpanIndex has every span, step and observation by name. It takes the first pass over a
// recording.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "fr_dump/model/recording.h"

namespace contprof::explain {

inline constexpr std::size_t kMostSizes = 4;

struct Range {
  Period time;
  std::uint64_t number = 0;
  std::uint32_t tid = 0;
  Flags flags = 0;
  bool broke_rule = false;  // it or another range of its request did
  float queue_ms = 0;
  std::size_t request = 0;                // a hash of its id
  std::array<float, kMostSizes> sizes{};  // see Series

  Period on_gpu{};  // from the first work that it launched to the last
  float gpu_ms = 0;

  // A host that runs ahead is done with a range long before the GPU is.
  bool is_gpu_bound() const { return gpu_ms > 1.25 * time.ms(); }
  double ms() const { return is_gpu_bound() ? gpu_ms : time.ms(); }
};

// Ranges that are expected to take equally long, if their sizes are alike.
struct Series {
  Category category = Category::kSpan;
  std::string name;
  std::string phase;                    // its ranges' argument of that name
  bool is_training_phase = false;       // such as an evaluation
  std::vector<std::string> size_names;  // such as batch_size
  std::deque<Range> ranges;             // the latest, and any that are longer than all those
  std::int64_t first_ns = INT64_MAX;
  // If the short ones are in the detail lane: the time in which those were looked for.
  std::optional<Period> complete_in;
};

struct Chosen {
  const Series* series = nullptr;
  Range range;
  std::string args{};
};

struct SpanIndex {
  std::map<std::string, Series, std::less<>> series;
  std::optional<Chosen> triggering;
  std::optional<Chosen> requested;
  std::string some_id;
};

// Gives each range the GPU work that it launched. It reads the detail, if a GPU was recorded.
void add_gpu_time(Recording& process, SpanIndex& index);
SpanIndex index_spans(Recording& process, const std::string& request);

}  // namespace contprof::explain
