#include "fr_dump/analysis/explain/slow_span/scene.h"

#include <algorithm>
#include <cmath>

#include "fr_dump/analysis/explain/slow_span/holes.h"
#include "fr_dump/analysis/explain/slow_span/op_guess.h"
#include "fr_dump/analysis/explain/slow_span/traced_calls.h"
#include "fr_dump/analysis/stats/budget_gaps.h"
#include "fr_dump/model/conventions.h"
#include "recorder/args.h"
#include "recorder/cuda_calls.h"

namespace contprof::causes {
namespace {

constexpr std::size_t kMostDetail = 3'000'000;
constexpr std::size_t kMostOverview = 2'000'000;
constexpr std::size_t kMostLabels = 50'000;
constexpr std::size_t kMostThreads = 8192;
// What threads did just before and after tells who waited for whom.
constexpr std::int64_t kMarginNs = 100 * kMsNs;
// A launch that takes this long has found the GPU's queue full.
constexpr std::int64_t kBlockedLaunchNs = 100'000;

class SceneReader final : public EventSink {
 public:
  SceneReader(Scene& scene, Times times) : scene_(scene), times_(std::move(times)) {
    times_.join();
  }

  bool overflowed() const { return detail_kept_ > kMostDetail; }

  bool wants(Section section, std::int64_t begin_ns, std::int64_t end_ns) const override {
    return section != Section::kDetail ||
           (scene_.has_detail && !overflowed() && times_.meets({begin_ns, end_ns}));
  }

  void section(Section section) override { in_detail_ = section == Section::kDetail; }
  void end(const RecordingInfo& info) override { scene_.info = info; }

  void event(const Event& event) override {
    const Period time{event.start_ns, event.end_ns};
    if (in_detail_ && !wants(Section::kDetail, time.begin_ns, time.end_ns)) return;
    scene_.has_samples |= event.category == Category::kSample;
    if (event.category == Category::kCounter) return add_reading(event);
    if (!in_detail_ && !times_.meets(widened(time, kMarginNs))) return;
    if (!in_detail_ && ++overview_kept_ > kMostOverview) return;
    detail_kept_ += in_detail_ ? 1 : 0;
    if (is_on_device(event.category)) return add_gpu_work(event, time);
    if (scene_.threads.size() >= kMostThreads && !scene_.threads.contains(event.tid)) return;
    add(event, time, scene_.threads[event.tid]);
  }

 private:
  const Label* label(std::string_view name, std::string_view detail = {}, const Frame& code = {}) {
    auto found = scene_.labels.find({name, detail, code.function});
    if (found != scene_.labels.end()) return &found->second;
    if (scene_.labels.size() >= kMostLabels) {
      detail = {};
      if (scene_.labels.size() >= 2 * kMostLabels) name = "(others)";
    }
    Stacks& texts = scene_.stacks;
    const Label kept{texts.keep(name),
                     texts.keep(detail),
                     {texts.keep(code.function), texts.keep(code.file), code.line}};
    return &scene_.labels.try_emplace({kept.name, kept.detail, kept.code.function}, kept)
                .first->second;
  }

  static double amount(const Event& event, std::string_view key) {
    const double value = number_arg(event.args, key).value_or(0);
    return value > 0 && value < 1e15 ? value : 0;
  }

  Sample sample_of(const Event& event, Period time) {
    return {time,
            scene_.stacks.keep(event.stack),
            scene_.stacks.keep(event.name),
            event.tid,
            event.flags,
            event.number,
            std::min(stride_of(event), 1000U)};
  }

  void add(const Event& event, Period time, Thread& thread) {
    switch (event.category) {
      case Category::kOp:
        return add_op(event, time, thread);
      case Category::kSample:
        return thread.samples.items.push_back(sample_of(event, time));
      case Category::kTask:
        return scene_.tasks[event.number].items.push_back(sample_of(event, time));
      case Category::kUsage:
        return thread.usage.items.push_back(
            {time, amount(event, "cpu_us") / 1e3, amount(event, "run_queue_us") / 1e3});
      case Category::kGc:
        return thread.collections.items.push_back({time, label(event.name)});
      case Category::kCompile: {
        const Frame code{text_arg(event.args, "function"), text_arg(event.args, "file"),
                         static_cast<std::uint32_t>(std::min(amount(event, "line"), 1e9))};
        return thread.compilations.items.push_back(
            {time, label(event.name, text_arg(event.args, "reason"), code)});
      }
      case Category::kCudaCall:
        if (cuda_call_kind(event.name) == CudaCallKind::kLaunch &&
            time.end_ns - time.begin_ns < kBlockedLaunchNs)
          return;
        return thread.cuda_waits.items.push_back({time, label(event.name)});
      case Category::kCollective:
        return add_call(event, time);
      case Category::kPythonCall:
        return thread.python_calls.push_back({time, label(event.name)});
      case Category::kGap:
        if (views::is_op_gap(event)) return scene_.op_gaps.items.push_back({time});
        scene_.gpu_gaps.items.push_back({time});
        return scene_.gaps.push_back({time, label(event.name, text_arg(event.args, "reason"))});
      default:
        if (event.name.starts_with("enumerate(DataLoader)")) {
          thread.loads.items.push_back({time, label(event.name)});
        }
        if (traits(event.category).timed) {
          thread.spans.push_back({time, label(event.name, describe_args(event.args))});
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

  void add_call(const Event& event, Period time) {
    if (text_arg(event.args, "completion") == "unknown") return;
    const double peer = number_arg(event.args, "peer").value_or(-1);
    scene_.calls.push_back({time, scene_.stacks.keep(text_arg(event.args, "group")),
                            scene_.stacks.keep(event.name), event.number,
                            peer >= 0 && peer < 1e9 ? std::llround(peer) : -1, event.tid,
                            amount(event, "bytes")});
    scene_.in_calls.items.push_back({time});
  }

  void add_gpu_work(const Event& event, Period time) {
    if (event.category == Category::kGpuSync) return;
    scene_.gpu_work.push_back({time, label(event.name)});
    scene_.gpu_busy.items.push_back({time});
  }

  // A counter is written when it changes, so its last value from before is needed too.
  void add_reading(const Event& event) {
    constexpr std::size_t kMostCounters = 256;
    constexpr std::size_t kMostReadings = 4096;
    auto found = scene_.counters.find(event.name);
    if (found == scene_.counters.end()) {
      if (scene_.counters.size() >= kMostCounters) return;
      found = scene_.counters.try_emplace(std::string(event.name)).first;
    }
    std::vector<Reading>& readings = found->second;
    const auto is_near = [this](const Reading& one) {
      return times_.meets(widened({one.time_ns, one.time_ns}, 10 * kMarginNs));
    };
    const Reading reading{event.end_ns, amount(event, "value")};
    if (!readings.empty() && !is_near(readings.back()) && !is_near(reading)) readings.pop_back();
    if (readings.size() < kMostReadings) readings.push_back(reading);
  }

  Scene& scene_;
  Times times_;
  bool in_detail_ = false;
  std::size_t detail_kept_ = 0;
  std::size_t overview_kept_ = 0;
};

void put_in_order(Scene& scene) {
  scene.period_ms = sampling_period_ms(scene);
  for (auto& [tid, thread] : scene.threads) {
    if (thread.samples.items.empty()) add_samples_from_calls(scene.stacks, tid, thread);
    thread.samples.flatten();
    thread.usage.flatten();
    for (Track<Named>* track : {&thread.collections, &thread.compilations, &thread.loads,
                                &thread.cuda_waits, &thread.ops}) {
      track->flatten();
    }
    for (Sample& sample : thread.samples.items) {
      note_sampled_time(scene, sample);
      if (sample.has(kHoldsGil)) scene.gil_holders.items.push_back(sample);
    }
  }
  for (auto& [number, task] : scene.tasks) task.flatten();
  for (auto& [name, readings] : scene.counters)
    std::ranges::stable_sort(readings, {}, &Reading::time_ns);
  scene.gil_holders.flatten();
  scene.sampled.join();
  scene.in_calls.join();
  scene.op_gaps.join();
  scene.gpu_gaps.join();
  scene.gpu_busy.join();
  if (!scene.has_detail || !scene.op_gaps.items.empty()) scene.like_ops = stacks_like_ops(scene);
}

}  // namespace

const Thread& Scene::thread(std::uint32_t tid) const {
  static const Thread none;
  const auto found = threads.find(tid);
  return found != threads.end() ? found->second : none;
}

std::string Scene::thread_name(std::uint32_t tid) const {
  const auto found = info.threads.find(tid);
  return found != info.threads.end() ? '"' + short_text(found->second) + '"' : std::to_string(tid);
}

bool Scene::is_on(const std::string& source) const {
  const auto found = info.sources.find(source);
  return found != info.sources.end() && found->second.starts_with("on");
}

double Scene::look_ms(std::uint32_t tid, Period time) const {
  double ms = period_ms;
  thread(tid).samples.each(time, [&](Period, const Sample& sample) {
    const double one_ms =
        ms_of(sample.time) / static_cast<double>(std::max<std::uint64_t>(sample.looks, 1));
    ms = std::max(ms, std::min(one_ms, period_ms) * sample.stride);
  });
  return ms;
}

bool has_detail_for(const Process& process, Period time) {
  if (const std::optional<Extent>& extent = process.extent()) {
    return std::ranges::any_of(extent->whole[index_of(Lane::kDetail)], [time](Period whole) {
      return whole.begin_ns <= time.begin_ns && time.end_ns <= whole.end_ns + kMsNs;
    });
  }
  const auto& held_s = process.info().coverage.held_s;
  const auto held = held_s.find("detail");
  return held == held_s.end() ||
         Period{time.begin_ns + kMsNs, process.info().end_ns}.seconds() <= held->second;
}

std::unique_ptr<Scene> read_scene(Process& process, const Times& times, bool with_detail) {
  for (;; with_detail = false) {
    auto scene = std::make_unique<Scene>();
    scene->has_detail = with_detail;
    SceneReader reader(*scene, times);
    process.with_source([&reader](StoredSource& source) { source.read(reader); });
    if (reader.overflowed()) continue;
    put_in_order(*scene);
    return scene;
  }
}

}  // namespace contprof::causes
