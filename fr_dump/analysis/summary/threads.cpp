#include "fr_dump/analysis/summary/threads.h"

#include <algorithm>
#include <tuple>

#include "fr_dump/model/wording.h"
#include "recorder/args.h"
#include "recorder/event_names.h"

namespace contprof::summary {
namespace {

constexpr std::size_t kMostThreads = 8192;
constexpr std::size_t kMostFramesShown = 16 * kMostThreads;
constexpr std::ptrdiff_t kOpenAtEitherEnd = 8;
constexpr std::size_t kExceptionsKept = 3;

double ms_between(std::int64_t start_ns, std::int64_t end_ns) { return to_ms(end_ns - start_ns); }

auto likeness(const ThreadView& thread) {
  return std::tie(thread.in_trouble, thread.holds_gil, thread.on_cpu, thread.state, thread.syscall,
                  thread.python, thread.native);
}

bool goes_before(const ThreadView& a, const ThreadView& b) {
  if (likeness(a) != likeness(b)) return likeness(a) < likeness(b);
  return std::ranges::lexicographical_compare(a.open, b.open, {}, &OpenWork::name, &OpenWork::name);
}

// Sorts threads by how much they are likely to tell, and sets their groups.
void group_threads(std::vector<ThreadView>& threads, std::uint32_t pid) {
  std::stable_sort(threads.begin(), threads.end(),
                   [](auto& a, auto& b) { return a.there_ms > b.there_ms; });
  std::stable_sort(threads.begin(), threads.end(), goes_before);
  std::vector<std::vector<ThreadView>> groups;
  for (ThreadView& thread : threads) {
    if (groups.empty() || goes_before(groups.back().back(), thread)) groups.emplace_back();
    groups.back().push_back(std::move(thread));
  }
  const auto rank = [pid](const std::vector<ThreadView>& group) {
    const ThreadView& first = group.front();
    return std::tuple(!first.in_trouble, !first.holds_gil, first.open.empty(), first.python.empty(),
                      first.is_idle, !first.on_cpu, group.size(), first.tid != pid, first.tid);
  };
  std::sort(groups.begin(), groups.end(), [&](auto& a, auto& b) { return rank(a) < rank(b); });
  threads.clear();
  for (std::size_t number = 0; number < groups.size(); ++number) {
    for (ThreadView& thread : groups[number]) {
      thread.group = number;
      threads.push_back(std::move(thread));
    }
  }
}

// When the first and the last capture of native stacks within a time were asked for.
std::optional<Period> captures_in(StoredSource& source, Period time) {
  Period asked = kNoTime;
  scan(source, kNoTime, [&](const Event& event) {
    if (event.category != Category::kNativeStack || !time.contains(time_of(event))) return;
    asked = asked.hull({event.start_ns, event.start_ns});
  });
  return asked.begin_ns <= asked.end_ns ? std::optional(asked) : std::nullopt;
}

std::int64_t when_it_passed_its_limit(const Subject& subject) {
  const double length_ms = ms_between(subject.start_ns, subject.end_ns);
  const bool passed = subject.limit_ms > 0 && subject.limit_ms < length_ms;
  return subject.start_ns +
         static_cast<std::int64_t>((passed ? subject.limit_ms : length_ms / 2) * 1e6);
}

void keep_both_ends(std::vector<OpenWork>& open) {
  std::stable_sort(open.begin(), open.end(), [](auto& a, auto& b) { return a.ms > b.ms; });
  if (std::ssize(open) > 2 * kOpenAtEitherEnd) {
    open.erase(open.begin() + kOpenAtEitherEnd, open.end() - kOpenAtEitherEnd);
  }
}

}  // namespace

std::int64_t moment_of_trouble(StoredSource& source) {
  const std::int64_t end_ns = source.info().end_ns;
  const Trigger trigger = source.info().trigger;
  if (const std::optional<Subject>& subject = trigger.subject) {
    const auto captures =
        captures_in(source, {subject->start_ns, subject->unfinished ? end_ns : subject->end_ns});
    const std::int64_t unseen_ns =
        subject->unfinished ? end_ns : when_it_passed_its_limit(*subject);
    return std::min(captures ? captures->end_ns : unseen_ns, end_ns);
  }
  if (trigger.kind != TriggerKind::kPeer) return end_ns;
  // The process in trouble asked for a capture at once, and for the dump only later.
  const auto captures = captures_in(source, {trigger.time_ns - kSecondNs / 10, end_ns});
  return captures ? captures->begin_ns : end_ns;
}

ThreadCollector::ThreadCollector(RecordingInfo info, std::int64_t moment_ns)
    : info_(std::move(info)), moment_ns_(moment_ns) {}

void ThreadCollector::add(const Event& event) {
  if (event.category == Category::kMark && event.name == kUncaughtExceptionName)
    return add_exception(event);
  if (event.start_ns > moment_ns_) return;
  if (event.category == Category::kSample) return add_sample(event);
  if (event.category == Category::kNativeStack) return add_native(event);
  const bool is_open =
      event.end_ns > moment_ns_ || (event.end_ns == moment_ns_ && (event.flags & kUnfinished) != 0);
  if (is_open && event.category != Category::kObservation &&
      (traits(event.category).timed || event.category == Category::kCudaCall)) {
    add_open(event);
  }
}

ThreadCollector::Thread& ThreadCollector::thread_of(const Event& event) {
  if (threads_.size() >= kMostThreads && !threads_.contains(event.tid)) {
    // Those that were last seen longest ago have most likely exited.
    std::vector<std::pair<std::int64_t, std::uint32_t>> by_age;
    for (const auto& [tid, thread] : threads_) by_age.emplace_back(thread.last_ns, tid);
    std::sort(by_age.begin(), by_age.end());
    for (std::size_t i = 0; i < kMostThreads / 4; ++i) threads_.erase(by_age[i].second);
  }
  Thread& thread = threads_[event.tid];
  thread.last_ns = std::max(thread.last_ns, event.end_ns);
  return thread;
}

StackTable::Id ThreadCollector::keep(const Event& event, StackTable::Id like) {
  return stacks_.stack_id(event.stack.last(std::min(event.stack.size(), kMostFramesKept)), like);
}

std::vector<Frame> ThreadCollector::frames_of(const Seen& seen, const ThreadView& view,
                                              bool& is_cut) const {
  std::vector<Frame> frames = stacks_.frames(seen.stack);
  const std::size_t kept =
      view.in_trouble ? frames.size() : std::min(frames.size(), kMostFramesShown / threads_.size());
  is_cut = (seen.flags & kStackCut) != 0 || kept < frames.size();
  frames.erase(frames.begin(), frames.end() - static_cast<std::ptrdiff_t>(kept));
  return frames;
}

void ThreadCollector::add_sample(const Event& sample) {
  std::optional<Seen>& python = thread_of(sample).python;
  if (python && sample.start_ns < python->start_ns) return;
  const bool goes_on = python && sample.start_ns - python->end_ns < kSecondNs;
  if (!python) python = Seen();
  const StackTable::Id stack = keep(sample, python->stack);
  if (std::exchange(python->stack, stack) != stack || !goes_on) python->start_ns = sample.start_ns;
  python->end_ns = std::min(sample.end_ns, moment_ns_);
  python->flags = sample.flags | (kMostFramesKept < sample.stack.size() ? kStackCut : 0);
  last_sample_ns_ = std::max(last_sample_ns_, python->end_ns);
}

void ThreadCollector::add_native(const Event& capture) {
  // A stack that was taken after the slow range had ended says nothing of it.
  const std::optional<Subject>& subject = info_.trigger.subject;
  if (subject && !subject->unfinished && capture.end_ns > subject->end_ns) return;
  Thread& thread = thread_of(capture);
  if (thread.native && capture.start_ns < thread.native->start_ns) return;
  thread.native = Seen{capture.start_ns, capture.end_ns, capture.flags, keep(capture, 0)};
  thread.native_args = stacks_.keep(capture.args);
  last_capture_ns_ = std::max(last_capture_ns_, capture.start_ns);
}

void ThreadCollector::add_open(const Event& range) {
  Thread& thread = thread_of(range);
  ++thread.open_count;
  thread.open.push_back({short_text(range.name), short_text(describe_args(range.args)), range.tid,
                         ms_between(range.start_ns, moment_ns_)});
  if (std::ssize(thread.open) == 4 * kOpenAtEitherEnd) keep_both_ends(thread.open);
}

void ThreadCollector::add_exception(const Event& mark) {
  const auto later = std::find_if(exceptions_.begin(), exceptions_.end(),
                                  [&mark](auto& known) { return known.time_ns > mark.end_ns; });
  exceptions_.insert(later,
                     {mark.tid, mark.end_ns, describe_args(mark.args), python_labels(mark.stack)});
  if (exceptions_.size() > kExceptionsKept) exceptions_.erase(exceptions_.begin());
}

bool ThreadCollector::is_in_last_capture(const Thread& thread) const {
  const std::int64_t earliest_ns =
      info_.trigger.subject ? moment_ns_ : std::min(info_.trigger.time_ns, moment_ns_) - kSecondNs;
  return thread.native && thread.native->start_ns == last_capture_ns_ &&
         last_capture_ns_ >= earliest_ns;
}

void ThreadCollector::view_python(const Thread& thread, ThreadView& view) const {
  if (!thread.python) return;
  const Seen& python = *thread.python;
  // Unless the sampler was asked to flush, it holds back a run about as long as those before it.
  const bool from_outside = info_.trigger.kind == TriggerKind::kExternal ||
                            info_.trigger.kind == TriggerKind::kPeer || info_.trigger.recovered;
  const std::int64_t held_back_ns =
      from_outside ? std::min(python.end_ns - python.start_ns, 16 * kSecondNs) + kSecondNs
                   : kSecondNs / 10;
  if (last_sample_ns_ - python.end_ns > held_back_ns) return;  // it has exited, or left Python
  const bool is_current = moment_ns_ - python.end_ns <= held_back_ns;
  const std::vector<Frame> frames = frames_of(python, view, view.python_cut);
  view.python = python_labels(frames);
  view.is_idle = !frames.empty() && is_idle_at(frames.back());
  view.there_ms = ms_between(python.start_ns, is_current ? moment_ns_ : python.end_ns);
  view.python_age_ms = is_current ? 0 : ms_between(python.end_ns, moment_ns_);
  view.holds_gil = (python.flags & kHoldsGil) != 0;
  view.on_cpu = (python.flags & kOnCpu) != 0;
}

void ThreadCollector::view_native(const Thread& thread, ThreadView& view) const {
  if (!thread.native) return;
  const Seen& native = *thread.native;
  if (is_in_last_capture(thread)) {
    view.on_cpu = (native.flags & kOnCpu) != 0;
  } else if (!view.python.empty() && thread.python->start_ns <= native.start_ns) {
    // A process that hung and was then killed has only the capture that the hang set off.
    view.native_age_ms = ms_between(native.start_ns, moment_ns_);
  } else {
    return;
  }
  view.native = native_lines(frames_of(native, view, view.native_cut),
                             view.in_trouble && info_.trigger.kind == TriggerKind::kCrash);

  for_each_arg(thread.native_args, [&](std::string_view key, const ArgValue& value) {
    const auto* text = std::get_if<std::string_view>(&value);
    if (text == nullptr) return;
    if (key == "state") view.state = short_text(*text);
    if (key == "syscall") view.syscall = short_text(*text);
    if (key == "thread" && !info_.threads.contains(view.tid)) view.name = short_text(*text);
  });
}

std::optional<std::uint32_t> ThreadCollector::thread_in_trouble() const {
  if (info_.trigger.subject) return info_.trigger.subject->tid;
  return info_.trigger.tid != 0 ? std::optional(info_.trigger.tid) : std::nullopt;
}

ThreadsAtMoment ThreadCollector::finish() {
  const std::optional<std::uint32_t> in_trouble = thread_in_trouble();
  ThreadsAtMoment result{moment_ns_, {}, std::move(exceptions_)};
  for (auto& [tid, thread] : threads_) {
    ThreadView view;
    view.tid = tid;
    view.name = thread_name(info_, tid);
    view.in_trouble = tid == in_trouble;
    keep_both_ends(thread.open);
    view.open = std::move(thread.open);
    view.open_count = thread.open_count;
    view_python(thread, view);
    view_native(thread, view);
    if (view.open_count != 0 || !view.python.empty() || !view.native.empty() || !view.state.empty())
      result.threads.push_back(std::move(view));
  }
  group_threads(result.threads, info_.pid);
  return result;
}

}  // namespace contprof::summary
