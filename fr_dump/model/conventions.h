// These conventions say what an event means, where its category alone does not: what a step, a gap
// and a request's id are. Every analysis and exporter goes by them.
#pragma once

#include <algorithm>
#include <string>

#include "recorder/event.h"
#include "recorder/event_names.h"

namespace contprof {

// torch.profiler's steps can come as annotations with this prefix.
inline constexpr std::string_view kStepPrefix = "ProfilerStep#";

inline bool is_step(const Event& event) {
  return event.category == Category::kStep ||
         (event.category == Category::kAnnotation && event.name.starts_with(kStepPrefix));
}
// The step that a loop leaves open when it ends is no step, and above all not a slow one.
inline bool is_abandoned_step(const Event& event) {
  return (event.flags & kUnfinished) != 0 && is_step(event);
}
// This is the name under which a range and its like are listed.
inline std::string_view range_name(const Event& range) {
  return is_step(range) ? "step" : range.name;
}
inline std::string step_name(const Event& step) {
  return std::string(kStepPrefix) + std::to_string(step.number);
}

inline bool is_loader_wait(const Event& range) {
  return range.name.starts_with("enumerate(DataLoader)");
}
// A slice has a start and an end, and nests or overlaps with others. It is no instant or state.
bool is_slice(Category category);
// This is work that keeps a GPU busy, and that was seen to finish.
constexpr bool is_gpu_work(Category category) {
  return category >= Category::kKernel && category <= Category::kMemset;
}
std::uint32_t device_of(const Event& work);
inline constexpr std::uint32_t kNoStream = 0xffffffff;
// Tools such as HolisticTraceAnalysis take any stream but -1 for time in which the GPU is busy.
inline std::int64_t stream_of(const Event& work) {
  return work.tid == kNoStream ? -1 : std::int64_t{work.tid};
}
// An argument that counts something. It is 0 if that is missing or absurd.
double amount_in(const Event& event, std::string_view key);
// Below the full rate, only one sample in this many was taken.
std::uint32_t stride_of(const Event& sample);
// When the last sample of a run was taken. It is a time within the run.
std::int64_t last_taken_ns(const Event& sample);

inline bool is_op_gap(const Event& event) {
  return event.category == Category::kGap && event.name == kOpGapName;
}
// A filter passes on the gaps that could hide a match. Those that do not match themselves get the
// argument `selected` = false, which this is in msgpack, after all others.
inline constexpr std::string_view kUnselected = "\xa8selected\xc2";
inline bool is_unselected_gap(const Event& event) {
  return event.category == Category::kGap && event.args.ends_with(kUnselected);
}

// These arguments mark where a cut went through an event.
inline constexpr std::string_view kClippedStart = "clipped_start";
inline constexpr std::string_view kClippedEnd = "clipped_end";
bool has_arg(const Event& event, std::string_view key);

// RequestIds are the ids of the request that a range or a mark belongs to. Any of them finds it.
struct RequestIds {
  static constexpr std::array<std::string_view, 4> kKeys{"id", "request_id", "response_id",
                                                         "engine_id"};

  explicit RequestIds(const Event& event);

  // This is the one that it is shown by, and empty if it has none.
  const std::string& main() const;
  bool has(std::string_view id) const;

  std::array<std::string, kKeys.size()> by_key;
  std::string traceparent;  // its trace id finds the request too
};

// A source's status is "on" or "off", and may go on with a remark.
inline bool is_on(std::string_view status) { return status.starts_with("on"); }

}  // namespace contprof
