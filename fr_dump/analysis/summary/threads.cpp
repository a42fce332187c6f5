#include "fr_dump/analysis/summary/threads.h"

#include <algorithm>

#include "fr_dump/output/timeline/tracks.h"
#include "recorder/args.h"

namespace contprof {
namespace {

constexpr std::int64_t kSecondNs = 1'000'000'000;
constexpr std::size_t kMostThreads = 8192;
constexpr std::size_t kMostFramesShown = 16 * kMostThreads;
constexpr std::ptrdiff_t kOpenAtEitherEnd = 8;
constexpr std::size_t kExceptionsKept = 3;
constexpr std::string_view kUncaught = "uncaught exception";

double ms_between(std::int64_t start_ns, std::int64_t end_ns) {
  return static_cast<double>(end_ns - start_ns) / 1e6;
}

// When the first and the last look within a range of time were asked for.
struct LookFinder final : EventSink {
  LookFinder(std::int64_t from, std::int64_t until) : from_ns(from), until_ns(until) {}

  void event(const Event& event) override {
    if (event.category == Category::kNativeStack && event.start_ns >= from_ns &&
        event.end_ns <= until_ns) {
      first_ns = std::min(first_ns.value_or(until_ns), event.start_ns);
      last_ns = std::max(last_ns.value_or(from_ns), event.start_ns);
    }
  }

  std::int64_t from_ns;
  std::int64_t until_ns;
  std::optional<std::int64_t> first_ns;
  std::optional<std::int64_t> last_ns;
};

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
    LookFinder looks(subject->start_ns, subject->unfinished ? end_ns : subject->end_ns);
    source.read(looks);
    const std::int64_t unseen_ns =
        subject->unfinished ? end_ns : when_it_passed_its_limit(*subject);
    return std::min(looks.last_ns.value_or(unseen_ns), end_ns);
  }
  if (trigger.kind != TriggerKind::kPeer) return end_ns;
  // The process in trouble asked for a look at once, and for the dump only later.
  LookFinder looks(trigger.time_ns - kSecondNs / 10, end_ns);
  source.read(looks);
  return looks.first_ns.value_or(end_ns);
}

ThreadCollector::ThreadCollector(RecordingInfo info, std::int64_t moment_ns)
    : info_(std::move(info)), moment_ns_(moment_ns) {}

void ThreadCollector::Seen::cut_to(std::size_t frames) {
  if (stack.size() <= frames) return;
  stack.erase(stack.begin(), stack.end() - static_cast<std::ptrdiff_t>(frames));
  flags |= kStackCut;
}

void ThreadCollector::add(const Event& event) {
  if (event.category == Category::kMark && event.name == kUncaught) return add_exception(event);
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

void ThreadCollector::add_sample(const Event& sample) {
  std::optional<Seen>& python = thread_of(sample).python;
  if (python && sample.start_ns < python->start_ns) return;
  const bool goes_on = python && sample.start_ns - python->end_ns < kSecondNs;
  if (!python) python = Seen();
  if (kept_.update(python->stack, sample.stack) || !goes_on) python->start_ns = sample.start_ns;
  python->end_ns = std::min(sample.end_ns, moment_ns_);
  python->flags = sample.flags | (python->stack.size() < sample.stack.size() ? kStackCut : 0);
  last_sample_ns_ = std::max(last_sample_ns_, python->end_ns);
}

void ThreadCollector::add_native(const Event& look) {
  // A stack that was taken after the slow range had ended says nothing of it.
  const std::optional<Subject>& subject = info_.trigger.subject;
  if (subject && !subject->unfinished && look.end_ns > subject->end_ns) return;
  Thread& thread = thread_of(look);
  if (thread.native && look.start_ns < thread.native->start_ns) return;
  thread.native = Seen{look.start_ns, look.end_ns, look.flags, {}};
  kept_.update(thread.native->stack, look.stack);
  thread.native_args = kept_.keep(look.args);
  last_look_ns_ = std::max(last_look_ns_, look.start_ns);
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

bool ThreadCollector::is_in_last_look(const Thread& thread) const {
  const std::int64_t earliest_ns =
      info_.trigger.subject ? moment_ns_ : std::min(info_.trigger.time_ns, moment_ns_) - kSecondNs;
  return thread.native && thread.native->start_ns == last_look_ns_ && last_look_ns_ >= earliest_ns;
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
  view.python = python_labels(python.stack);
  view.there_ms = ms_between(python.start_ns, is_current ? moment_ns_ : python.end_ns);
  view.python_age_ms = is_current ? 0 : ms_between(python.end_ns, moment_ns_);
  view.holds_gil = (python.flags & kHoldsGil) != 0;
  view.on_cpu = (python.flags & kOnCpu) != 0;
  view.python_cut = (python.flags & kStackCut) != 0;
}

void ThreadCollector::view_native(const Thread& thread, ThreadView& view) const {
  if (!thread.native) return;
  const Seen& native = *thread.native;
  if (is_in_last_look(thread)) {
    view.on_cpu = (native.flags & kOnCpu) != 0;
  } else if (!view.python.empty() && thread.python->start_ns <= native.start_ns) {
    // A process that hung and was then killed has only the look that the hang set off.
    view.native_age_ms = ms_between(native.start_ns, moment_ns_);
  } else {
    return;
  }
  view.native =
      native_labels(native.stack, view.in_trouble && info_.trigger.kind == TriggerKind::kCrash);
  view.native_cut = (native.flags & kStackCut) != 0;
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
    if (tid != in_trouble) {
      for (std::optional<Seen>* seen : {&thread.python, &thread.native}) {
        if (*seen) (*seen)->cut_to(kMostFramesShown / threads_.size());
      }
    }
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

}  // namespace contprof
