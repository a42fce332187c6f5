#include "dump/recording_info.h"
#include "fr_dump/analysis/stats/stats_json.h"
#include "fr_dump/analysis/summary/summary.h"

namespace contprof::summary {
namespace {

void add_names(Json& json, std::string_view key, const std::vector<Timing>& totals) {
  json.key(key).open('[');
  for (const Timing& total : totals) {
    json.open('{').field("name", total.name).field("count", total.count);
    json.field("total_ms", total.total_ms).field("max_ms", total.max_ms).close('}');
  }
  json.close(']');
}

void add_stacks(Json& json, std::string_view key, const std::vector<StackTotals>& stacks,
                const RecordingInfo& info) {
  json.key(key).open('[');
  for (const StackTotals& stack : stacks) {
    json.open('{').field("tid", stack.tid).field("thread", thread_name(info, stack.tid));
    json.field("ms", stack.ms).field("samples", stack.samples);
    json.field("gil_samples", stack.gil_samples).field("on_cpu_samples", stack.on_cpu_samples);
    json.field("frames", stack.frames);
    json.close('}');
  }
  json.close(']');
}

void add_open_list(Json& json, const std::vector<OpenWork>& open, std::string_view key = "open") {
  json.key(key).open('[');
  for (const OpenWork& work : open) {
    json.open('{').field("name", work.name).field("args", work.args).field("tid", work.tid);
    json.field("ms", work.ms).close('}');
  }
  json.close(']');
}

void add_threads(Json& json, const ThreadsAtMoment& moment) {
  json.field("threads_at_ns", moment.time_ns).key("threads").open('[');
  for (const ThreadView& thread : moment.threads) {
    json.open('{').field("tid", thread.tid).field("name", thread.name).field("group", thread.group);
    json.field("in_trouble", thread.in_trouble).field("open_count", thread.open_count);
    add_open_list(json, thread.open);
    json.field("python", thread.python);
    json.field("there_ms", thread.there_ms).field("holds_gil", thread.holds_gil);
    json.field("on_cpu", thread.on_cpu)
        .field("state", thread.state)
        .field("syscall", thread.syscall);
    json.field("native", labels_of(thread.native));
    json.field("python_cut", thread.python_cut).field("native_cut", thread.native_cut);
    json.field("python_age_ms", thread.python_age_ms).field("native_age_ms", thread.native_age_ms);
    json.close('}');
  }
  json.close(']').key("exceptions").open('[');
  for (const UncaughtException& exception : moment.exceptions) {
    json.open('{').field("tid", exception.tid).field("time_ns", exception.time_ns);
    json.field("args", exception.args).field("frames", exception.frames);
    json.close('}');
  }
  json.close(']');
}

void add_op_and_gpu_stats(Json& json, const stats::Stats& all) {
  constexpr std::size_t kMostRows = 20;
  stats::BoundedJson bounded(json, 1);
  bounded.object("operators", [&] { stats::add_operators(bounded, all, kMostRows); });
  bounded.object("gpu", [&] { stats::add_gpu(bounded, all, kMostRows); });
}

}  // namespace

void add_fields(Json& json, const Summary& summary, const std::string& path,
                const std::vector<std::string>& warnings) {
  json.field("file", path);
  add_fields(json, summary.info);
  add_open_list(json.field("events", summary.events), summary.open);
  add_open_list(json, summary.open_collectives, "open_collectives");
  add_threads(json, summary.at_trouble);
  add_names(json, "top_spans", summary.spans);
  add_names(json, "top_ops", summary.ops);
  add_names(json, "top_kernels", summary.kernels);
  add_names(json, "gaps", summary.gaps);
  json.field("ops_recorded_share", summary.ops_recorded_share);
  if (summary.stats) add_op_and_gpu_stats(json, *summary.stats);
  json.field("pending_launches", summary.pending_launches).key("pending").open('[');
  for (const PendingWork& work : summary.pending) {
    json.open('{').field("name", work.name).field("launched_by", work.launched_by);
    json.field("device", work.device).field("stream", work.stream).field("count", work.count);
    json.close('}');
  }
  json.close(']');
  add_stacks(json, "hottest_stacks", summary.stacks, summary.info);
  add_stacks(json, "subject_stacks", summary.subject_stacks, summary.info);
  json.field("warnings", warnings);
}

}  // namespace contprof::summary
