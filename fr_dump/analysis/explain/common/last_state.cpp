#include "fr_dump/analysis/explain/common/last_state.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "fr_dump/model/conventions.h"
#include "fr_dump/model/stack_table.h"
#include "fr_dump/model/wording.h"
#include "recorder/args.h"

namespace contprof::explain {
namespace {

constexpr std::size_t kMostMarks = 1024;
constexpr std::size_t kMostLastThreads = 4096;
constexpr std::int64_t kLongestUnwindingNs = 100 * kMsNs;
constexpr std::size_t kMostOpen = 64;

bool tells_of_failure(const Event& mark) {
  constexpr std::array kNames{kUncaughtExceptionName, kOriginalExceptionName, kExceptionTextName,
                              kFatalSignalName,       kSignalSentName,        kExitName,
                              kProcessEndedName};
  return std::ranges::count(kNames, mark.name) != 0 ||
         (mark.name == kOtherProcessName && text_arg(mark.args, "state") == "Z");
}

// A handler's frames are inside those of the code that failed.
std::string failing_frames(std::span<const Frame> stack) {
  const auto signal = std::ranges::find(stack, kSignalFrameName, &Frame::function);
  if (signal == stack.end()) return {};
  std::string text;
  int told = 0;
  for (auto frame = std::make_reverse_iterator(signal); frame != stack.rend() && told < 4;
       ++frame) {
    if (frame->function.starts_with("_PyEval_Eval")) break;
    if (frame->function.starts_with(base_name(frame->file)) && told != 0) continue;
    text += (told++ == 0 ? "" : ", from ") + short_text(native_frame_label(*frame));
  }
  return text;
}

std::string title_of_open(const Event& range) {
  if (range.category == Category::kStep) return fmt::format("step {}", range.number);
  const std::string id = RequestIds(range).main();
  return short_text(range.name) + (id.empty() ? "" : " " + short_text(id, 60));
}

}  // namespace

std::uint32_t LastState::Mark::pid_in(std::string_view key) const {
  const double pid = std::abs(number_arg(args, key).value_or(0));  // a group's is its leader's
  return pid < 1e9 ? static_cast<std::uint32_t>(pid) : 0;
}

LastState::LastState(Recording& recording) {
  const Trigger& trigger = recording.info().trigger;
  StackTable stacks(/*longest_text=*/1024);
  std::map<std::uint32_t, StackTable::Id> last_stacks;
  recording.with_source([this](StoredSource& source) { thread_names = source.info().threads; });
  const Period unwinding =
      trigger.exception ? Period{trigger.time_ns - kLongestUnwindingNs, trigger.time_ns} : kNoTime;
  // An exception closes its thread's spans on its way out.
  const auto was_open = [&](const Event& event) {
    if (!traits(event.category).timed && event.category != Category::kCollective) return false;
    return (event.flags & kUnfinished) != 0 ||
           (trigger.exception && event.tid == trigger.tid && event.end_ns >= unwinding.begin_ns &&
            event.end_ns <= unwinding.end_ns && !text_arg(event.args, "raised").empty());
  };
  scan(recording, unwinding, [&](const Event& event) {
    if (event.category == Category::kMark) {
      gpu_errors.add(event);
      if (!tells_of_failure(event)) return;
      if (marks.size() == kMostMarks) marks.pop_front();
      marks.push_back({std::string(event.name), event.tid, event.end_ns, std::string(event.args),
                       CodePath(event.stack)});
    } else if (event.category == Category::kSample) {
      if (threads.size() == kMostLastThreads && !threads.contains(event.tid)) return;
      Thread& thread = threads[event.tid];
      if (event.end_ns < thread.seen_ns || event.stack.empty()) return;
      // What follows a crash is the wait for its dump.
      if (event.tid == trigger.tid && trigger.exception && event.start_ns > trigger.time_ns) return;
      thread.seen_ns = event.end_ns;
      thread.is_cut = (event.flags & kStackCut) != 0;
      thread.was_running = (event.flags & kOnCpu) != 0;
      last_stacks[event.tid] = stacks.stack_id(event.stack, last_stacks[event.tid]);
    } else if (event.category == Category::kNativeStack && event.tid == trigger.tid) {
      if (event.end_ns >= trigger.time_ns) threads[event.tid].native = failing_frames(event.stack);
    } else if (event.category == Category::kCounter && event.name == "rss_bytes") {
      rss_bytes = number_arg(event.args, "value").value_or(0);
    } else if (open.size() < kMostOpen && was_open(event)) {
      open.push_back({event.tid, time_of(event), title_of_open(event)});
    }
  });
  for (const auto& [tid, stack] : last_stacks) threads[tid].path = CodePath(stacks.frames(stack));
  std::ranges::stable_sort(marks, {}, &Mark::time_ns);
  std::ranges::stable_sort(open, {}, [](const OpenRange& one) { return one.time.begin_ns; });
}

}  // namespace contprof::explain
