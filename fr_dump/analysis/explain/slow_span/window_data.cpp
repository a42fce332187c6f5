#include "fr_dump/analysis/explain/slow_span/window_data.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "fr_dump/analysis/explain/slow_span/sample_reading.h"
#include "fr_dump/model/conventions.h"
#include "recorder/args.h"
#include "recorder/event_names.h"

namespace contprof::explain {
namespace {

constexpr std::size_t kMostDetail = 3'000'000;
constexpr std::size_t kMostOverview = 2'000'000;
constexpr std::size_t kMostLabels = 50'000;
constexpr std::size_t kMostThreads = 8192;
// What threads did just before and after tells who waited for whom.
constexpr std::int64_t kMarginNs = 100 * kMsNs;
// A CUDA call that takes this long has had to wait, as a launch does when the GPU's queue is full.
constexpr std::int64_t kBlockedCallNs = 100'000;

class WindowReader final : public EventSink {
 public:
  WindowReader(WindowData& window, IntervalSet times) : window_(window), times_(std::move(times)) {
    times_.normalize();
  }

  bool overflowed() const { return detail_kept_ > kMostDetail; }

  bool wants(Section section, std::int64_t begin_ns, std::int64_t end_ns) const override {
    return section != Section::kDetail ||
           (window_.has_detail && !overflowed() && times_.meets({begin_ns, end_ns}));
  }

  void section(Section section) override { in_detail_ = section == Section::kDetail; }
  void end(const RecordingInfo& info) override { window_.info = info; }

  void event(const Event& event) override {
    const Period time = time_of(event);
    if (in_detail_ && !wants(Section::kDetail, time.begin_ns, time.end_ns)) return;
    window_.has_samples |= event.category == Category::kSample;
    if (event.category == Category::kCounter) return add_reading(event);
    if (!in_detail_ && !times_.meets(time.widened(kMarginNs))) return;
    if (!in_detail_ && ++overview_kept_ > kMostOverview) return;
    detail_kept_ += in_detail_ ? 1 : 0;
    if (is_on_device(event.category)) return add_gpu_work(event, time);
    if (window_.threads.size() >= kMostThreads && !window_.threads.contains(event.tid)) return;
    add(event, time, window_.threads[event.tid]);
  }

 private:
  const Label* label(std::string_view name, std::string_view detail = {}, const Frame& code = {},
                     std::string_view request = {}) {
    auto found = window_.labels.find({name, detail, code.function});
    if (found != window_.labels.end()) return &found->second;
    if (window_.labels.size() >= kMostLabels) {
      detail = request = {};
      if (window_.labels.size() >= 2 * kMostLabels) name = "(others)";
    }
    StackClassifier& texts = window_.stacks;
    const Label kept{texts.keep(name),
                     texts.keep(detail),
                     {texts.keep(code.function), texts.keep(code.file), code.line},
                     texts.keep(request)};
    return &window_.labels.try_emplace({kept.name, kept.detail, kept.code.function}, kept)
                .first->second;
  }

  Sample sample_of(const Event& event, Period time) {
    return {time,
            window_.stacks.keep(event.stack),
            window_.stacks.keep(event.name),
            event.tid,
            event.flags,
            event.number,
            std::min(stride_of(event), 1000U),
            last_taken_ns(event)};
  }

  void add(const Event& event, Period time, Thread& thread) {
    switch (event.category) {
      case Category::kOp:
        return add_op(event, time, thread);
      case Category::kSample:
        return thread.samples.items.push_back(sample_of(event, time));
      case Category::kTask:
        return window_.tasks[event.number].items.push_back(sample_of(event, time));
      case Category::kUsage:
        return thread.usage.items.push_back(
            {time, amount_in(event, "cpu_us") / 1e3, amount_in(event, "run_queue_us") / 1e3});
      case Category::kGc:
        return thread.collections.items.push_back({time, label(event.name)});
      case Category::kCompile: {
        const Frame code{text_arg(event.args, "function"), text_arg(event.args, "file"),
                         static_cast<std::uint32_t>(std::min(amount_in(event, "line"), 1e9))};
        return thread.compilations.items.push_back(
            {time, label(event.name, text_arg(event.args, "reason"), code)});
      }
      case Category::kCudaCall:
        if (time.ns() < kBlockedCallNs && !event.name.ends_with("Synchronize")) return;
        return thread.cuda_waits.items.push_back({time, label(event.name)});
      case Category::kCollective:
        return add_call(event, time);
      case Category::kNativeStack:
        return add_capture(event, thread);
      case Category::kMark:
        return add_mark(event);
      case Category::kPythonCall:
        return thread.python_calls.push_back({time, label(event.name)});
      case Category::kGap:
        if (is_op_gap(event)) return window_.op_gaps.add(time);
        window_.gpu_gaps.add(time);
        return window_.gaps.push_back({time, label(event.name, text_arg(event.args, "reason"))});
      default:
        if (is_loader_wait(event)) {
          thread.loads.items.push_back({time, label(event.name)});
        }
        if (traits(event.category).timed) {
          thread.spans.push_back(
              {time, label(event.name, describe_args(event.args), {}, RequestIds(event).main())});
        }
    }
  }

  void add_op(const Event& event, Period time, Thread& thread) {
    // A thread's ops come innermost first, so most need no label.
    auto& ops = thread.ops.items;
    while (in_detail_ && !ops.empty() && ops.back().time.begin_ns >= time.begin_ns &&
           ops.back().time.end_ns <= time.end_ns) {
      ops.pop_back();
      detail_kept_ -= detail_kept_ != 0 ? 1 : 0;
    }
    const std::string_view shapes = event.args.empty() ? "" : text_arg(event.args, "Input Dims");
    ops.push_back({time, label(event.name, shapes)});
    thread.runs_backward |= event.name.starts_with("autograd::engine");
    if (!in_detail_) thread.long_ops.push_back(ops.back());
  }

  void add_capture(const Event& event, Thread& thread) {
    const auto is_libc = [](const Frame& frame) {
      return base_name(frame.file).starts_with("libc.") ||
             base_name(frame.file).starts_with("libpthread.");
    };
    const auto frame = std::find_if_not(event.stack.rbegin(), event.stack.rend(), is_libc);
    thread.captures.push_back(
        {event.end_ns, ThreadWait::from(event.args), amount_in(event, "cpus"),
         window_.stacks.keep(frame != event.stack.rend() ? base_name(frame->file) : "")});
  }

  void add_mark(const Event& event) {
    constexpr std::size_t kMostStateMarks = 4096;
    constexpr std::array kNames{kOtherProcessName, kThreadAtForkName, kHandledExceptionName};
    const auto* name = std::ranges::find(kNames, event.name);
    if (name == kNames.end() || window_.marks.size() == kMostStateMarks) return;
    window_.marks.push_back({*name, event.tid, event.end_ns, std::string(event.args),
                             window_.stacks.keep(event.stack)});
  }

  void add_call(const Event& event, Period time) {
    if (text_arg(event.args, "completion") == "unknown") return;
    const double peer = number_arg(event.args, "peer").value_or(-1);
    window_.calls.push_back({time, window_.stacks.keep(text_arg(event.args, "group")),
                             window_.stacks.keep(event.name), event.number,
                             peer >= 0 && peer < 1e9 ? std::llround(peer) : -1, event.tid,
                             amount_in(event, "bytes")});
    window_.in_calls.add(time);
  }

  void add_gpu_work(const Event& event, Period time) {
    if (event.category == Category::kGpuSync) return;
    window_.gpu_work.push_back({time, label(event.name)});
    window_.gpu_busy.add(time);
  }

  // A counter is written when it changes, so its last value from before is needed too.
  void add_reading(const Event& event) {
    constexpr std::size_t kMostCounters = 256;
    constexpr std::size_t kMostReadings = 4096;
    auto found = window_.counters.find(event.name);
    if (found == window_.counters.end()) {
      if (window_.counters.size() >= kMostCounters) return;
      found = window_.counters.try_emplace(std::string(event.name)).first;
    }
    std::vector<Reading>& readings = found->second;
    const auto is_near = [this](const Reading& one) {
      return times_.meets(Period{one.time_ns, one.time_ns}.widened(10 * kMarginNs));
    };
    const Reading reading{event.end_ns, amount_in(event, "value")};
    if (!readings.empty() && !is_near(readings.back()) && !is_near(reading)) readings.pop_back();
    if (readings.size() < kMostReadings) readings.push_back(reading);
  }

  WindowData& window_;
  IntervalSet times_;
  bool in_detail_ = false;
  std::size_t detail_kept_ = 0;
  std::size_t overview_kept_ = 0;
};

void put_in_order(WindowData& window) {
  window.period_ms = sampling_period_ms(window);
  for (auto& [tid, thread] : window.threads) {
    if (thread.samples.empty()) add_samples_from_calls(window.stacks, tid, thread);
    thread.samples.flatten();
    thread.usage.flatten();
    for (IntervalMap<Named>* track : {&thread.collections, &thread.compilations, &thread.loads,
                                      &thread.cuda_waits, &thread.ops}) {
      track->flatten();
    }
    for (Sample& sample : thread.samples.items) {
      note_sampled_time(window, sample);
      if (sample.has(kHoldsGil)) window.gil_holders.items.push_back(sample);
    }
  }
  for (auto& [number, task] : window.tasks) task.flatten();
  for (auto& [name, readings] : window.counters)
    std::ranges::stable_sort(readings, {}, &Reading::time_ns);
  window.gil_holders.flatten();
  window.sampled.normalize();
  window.in_calls.normalize();
  window.op_gaps.normalize();
  window.gpu_gaps.normalize();
  window.gpu_busy.normalize();
  window.times.normalize();
  for (auto& [tid, thread] : window.threads)
    thread.matcher.index(thread, window.times, window.op_gaps);
  if (!window.has_detail || !window.op_gaps.empty()) window.like_ops = stacks_like_ops(window);
}

}  // namespace

const Capture* Thread::capture_in(const IntervalSet& times) const {
  const auto found = std::find_if(captures.rbegin(), captures.rend(), [&times](const Capture& one) {
    // The last capture of a hang can come just after the last sample.
    return times.meets(
        {one.time_ns - (times.hull().ns() > 10 * kMarginNs ? kMarginNs : 0), one.time_ns});
  });
  return found != captures.rend() ? &*found : nullptr;
}

const Thread& WindowData::thread(std::uint32_t tid) const {
  static const Thread none;
  const auto found = threads.find(tid);
  return found != threads.end() ? found->second : none;
}

std::string WindowData::thread_name(std::uint32_t tid) const {
  const auto found = info.threads.find(tid);
  return found != info.threads.end() ? '"' + short_text(found->second) + '"' : std::to_string(tid);
}

const Named* Thread::op_at(std::int64_t ns) const {
  constexpr std::int64_t kDispatchNs = 100'000;
  const auto next = ops.after(ns);
  if (next == ops.items.end()) return nullptr;
  const bool follows_closely = next != ops.items.begin() &&
                               next->time.begin_ns - std::prev(next)->time.end_ns <= kDispatchNs;
  return next->time.begin_ns <= ns || follows_closely ? &*next : nullptr;
}

bool WindowData::is_on(const std::string& source) const {
  const auto found = info.sources.find(source);
  return found != info.sources.end() && contprof::is_on(found->second);
}

double WindowData::period_of(const Sample& sample) const {
  const double one_ms =
      sample.time.ms() / static_cast<double>(std::max<std::uint64_t>(sample.count, 1));
  return std::max(period_ms, std::min(one_ms, period_ms) * sample.stride);
}

double WindowData::sample_period_ms(std::uint32_t tid, Period time) const {
  double ms = period_ms;
  thread(tid).samples.each(
      time, [&](Period, const Sample& sample) { ms = std::max(ms, period_of(sample)); });
  return ms;
}

std::unique_ptr<WindowData> read_window(Recording& process, const IntervalSet& times,
                                        bool with_detail) {
  for (;; with_detail = false) {
    auto window = std::make_unique<WindowData>();
    window->has_detail = with_detail;
    WindowReader reader(*window, times);
    process.with_source([&reader](StoredSource& source) { source.read(reader); });
    if (reader.overflowed()) continue;
    window->times = times;
    put_in_order(*window);
    return window;
  }
}

}  // namespace contprof::explain
