#include "fr_dump/input/chrome_trace/own_events.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "fr_dump/input/chrome_trace/json_scanner.h"

namespace contprof::chrome_trace {
namespace {

constexpr std::size_t kMostFrames = 1024;

constexpr std::array kExportedByName{Category::kCollective, Category::kGap,
                                     Category::kGc,         Category::kCompile,
                                     Category::kTask,       Category::kNativeStack};
constexpr std::array<std::pair<std::string_view, Flags>, 6> kFlagsByKey{{
    {"gil", kHoldsGil},
    {"on_cpu", kOnCpu},
    {"waits_for_gil", kWaitsForGil},
    {"waits_for_cpu", kWaitsForCpu},
    {"outer_frames_missing", kStackCut},
    {"failed", kFailed},
}};

// "function (file:line)", "function (module)" or "module+0x10".
Frame frame_from_label(std::string_view label) {
  const std::size_t open = label.rfind(" (");
  if (open == std::string_view::npos || !label.ends_with(')')) {
    const std::size_t offset = label.rfind("+0x");
    return {label, label.substr(0, offset == std::string_view::npos ? 0 : offset), 0};
  }
  const std::string_view place = label.substr(open + 2, label.size() - open - 3);
  const std::size_t colon = place.rfind(':');
  const std::optional<std::int64_t> line =
      colon != std::string_view::npos ? plain_integer(place.substr(colon + 1)) : std::nullopt;
  return {label.substr(0, open), line ? place.substr(0, colon) : place,
          static_cast<std::uint32_t>(line.value_or(0))};
}

std::uint32_t line_in(std::string_view args) {
  const double line = number_arg(args, "line").value_or(0);
  return line > 0 && line < 1e9 ? static_cast<std::uint32_t>(line) : 0;
}

}  // namespace

void OwnEvents::add(Record record, std::string_view side) {
  Head& head = record.head;
  if (!side.empty()) head.flags |= kOverlapping;
  if (head.category == Category::kAnnotation && side == "observations") {
    head.category = Category::kObservation;
  }
  if (head.category == Category::kCounter && add_usage(record)) return;
  if (head.category != Category::kImported && head.category != Category::kMark) {
    return emit_(record);
  }
  const std::string_view cat = text_arg(record.args, "cat");
  if (cat == "trigger" || cat == "loss") return;  // the trace's own description has these
  if (cat == "python_sample") return add_frame(record);
  if (cat == "thread_state") return add_sample(record);
  for (const Category category : kExportedByName) {
    if (cat == traits(category).name) return restore(record, category);
  }
  head.category == Category::kMark ? restore(record, Category::kMark) : emit_(record);
}

OwnEvents::SampledStack& OwnEvents::stack_at(const Head& head) {
  SampledStack& stack = stacks_[head.track];
  // One that has no length can be inside a frame that ends with it.
  const std::int64_t needed_ns = std::min(head.start_ns + 1, head.end_ns);
  while (!stack.frames.empty() && stack.ends.back() < needed_ns) {
    stack.ends.pop_back();
    stack.frames.pop_back();
  }
  return stack;
}

void OwnEvents::add_frame(const Record& frame) {
  SampledStack& stack = stack_at(frame.head);
  if (stack_bytes_ > most_bytes_) {
    throw BadTrace("its sampled stacks are larger than any that fr-dump writes; export it again");
  }
  if (stack.frames.size() == kMostFrames) return;
  const std::size_t before = stack.frames.capacity();
  stack.ends.push_back(frame.head.end_ns);
  stack.frames.push_back(table_.frame_id(
      {text_arg(frame.args, "function"), text_arg(frame.args, "file"), line_in(frame.args)}));
  stack_bytes_ +=
      (stack.frames.capacity() - before) * (sizeof stack.frames[0] + sizeof stack.ends[0]);
}

void OwnEvents::add_sample(Record state) {
  state.head.stack = table_.stack_id(stack_at(state.head).frames);
  state.name = {};
  state.head.flags &= ~kOverlapping;
  restore(state, Category::kSample);
}

// Two counters, "THREAD [TID] cpu_percent" and then "... run_queue_percent", hold until the next.
bool OwnEvents::add_usage(const Record& counter) {
  const std::string_view name = counter.name;
  const bool is_cpu = name.ends_with("] cpu_percent");
  const std::size_t open = name.rfind('[');
  if ((!is_cpu && !name.ends_with("] run_queue_percent")) || open == name.npos) return false;
  const std::optional<std::int64_t> tid =
      plain_integer(name.substr(open + 1, name.rfind(']') - open - 1));
  if (!tid) return false;
  if (usage_.size() > kMostTracks) usage_.clear();
  Usage& usage = usage_[{counter.head.process, static_cast<std::uint32_t>(*tid)}];
  Record got{counter.head, {}, {}};
  got.head.start_ns = std::exchange(usage.since_ns, counter.head.start_ns);
  if (got.head.start_ns < got.head.end_ns && usage.cpu_percent + usage.queue_percent > 0) {
    const double us_in_a_percent = static_cast<double>(got.head.end_ns - got.head.start_ns) / 1e5;
    args_.clear();
    args_.add("cpu_us", std::int64_t{std::llround(usage.cpu_percent * us_in_a_percent)});
    args_.add("run_queue_us", std::int64_t{std::llround(usage.queue_percent * us_in_a_percent)});
    got.head.category = Category::kUsage;
    got.head.tid = static_cast<std::uint32_t>(*tid);
    got.args = args_.bytes();
    emit_(got);
  }
  (is_cpu ? usage.cpu_percent : usage.queue_percent) =
      std::clamp(number_arg(counter.args, "value").value_or(0), 0.0, 100.0);
  return true;
}

void OwnEvents::read_stack(Record& record, std::string_view json) {
  std::vector<StackTable::Id> frames;
  Scanner scanner(json, Quotes::kStrict);
  std::string space;

  scanner.list('[', ']', [&] {
    Value label;
    if (scanner.peek() != '"' || !scanner.value(label, Scanner::Place::kItem)) return false;
    frames.push_back(table_.frame_id(frame_from_label(text_of(label, space))));
    return frames.size() < kMostFrames;
  });
  record.head.stack = table_.stack_id(frames);
}

void OwnEvents::restore(Record record, Category category) {
  Head& head = record.head;
  head.category = category;
  const bool is_mark = category == Category::kMark;
  const bool has_stack =
      is_mark || category == Category::kTask || category == Category::kNativeStack;
  std::string_view number_key = category == Category::kSample ? "samples" : "sequence";
  if (category == Category::kTask) {
    number_key = "task";
    if (record.name.starts_with("runs")) head.flags |= kOnCpu;
    record.name = text_arg(record.args, "task_name");
  }
  if (category == Category::kNativeStack) record.name = {};
  if (category == Category::kCollective || category == Category::kGap) head.flags |= kOverlapping;
  args_.clear();
  for_each_arg(record.args, [&](std::string_view key, const ArgValue& value) {
    const auto* text = std::get_if<std::string_view>(&value);
    if (has_stack && key == "stack" && text != nullptr && text->starts_with("[\"")) {
      return read_stack(record, *text);
    }
    if (is_mark) return args_.add(key, value);
    const auto* flag = std::ranges::find(kFlagsByKey, key, [](auto& pair) { return pair.first; });
    if (const auto* is_set = std::get_if<bool>(&value);
        is_set != nullptr && flag != kFlagsByKey.end()) {
      if (*is_set) head.flags |= flag->second;
    } else if (const auto* number = std::get_if<std::int64_t>(&value);
               number != nullptr && key == number_key) {
      head.number = *number;
    } else if (key != "cat" && key != "task_name" && key != "stack") {
      args_.add(key, value);
    }
  });
  if (category == Category::kSample) head.number = std::max<std::uint64_t>(head.number, 1);
  record.args = args_.bytes();
  emit_(record);
}

}  // namespace contprof::chrome_trace
