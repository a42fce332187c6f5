#include "dump/analysis/summary.h"
#include "dump/export/tracks.h"
#include "dump/info_json.h"

namespace contprof {
namespace {

void add_names(Json& json, std::string_view key, const std::vector<NameTotals>& totals) {
  json.key(key).open('[');
  for (const NameTotals& total : totals) {
    json.open('{').field("name", total.name).field("count", total.count);
    json.field("total_ms", total.total_ms).field("max_ms", total.max_ms).close('}');
  }
  json.close(']');
}

void add_list(Json& json, std::string_view key, const std::vector<std::string>& items) {
  json.key(key).open('[');
  for (const std::string& item : items) json.value(item);
  json.close(']');
}

void add_stacks(Json& json, std::string_view key, const std::vector<StackTotals>& stacks,
                const RecordingInfo& info) {
  json.key(key).open('[');
  for (const StackTotals& stack : stacks) {
    json.open('{').field("tid", stack.tid).field("thread", thread_name(info, stack.tid));
    json.field("ms", stack.ms).field("samples", stack.samples);
    json.field("gil_samples", stack.gil_samples).field("on_cpu_samples", stack.on_cpu_samples);
    add_list(json, "frames", stack.frames);
    json.close('}');
  }
  json.close(']');
}

}  // namespace

void add_fields(Json& json, const Summary& summary, const std::string& path,
                const std::vector<std::string>& warnings) {
  json.field("file", path);
  add_fields(json, summary.info);
  json.field("events", summary.events).key("open").open('[');
  for (const OpenWork& work : summary.open) {
    json.open('{').field("name", work.name).field("args", work.args).field("tid", work.tid);
    json.field("ms", work.ms).close('}');
  }
  json.close(']');
  add_names(json, "top_spans", summary.spans);
  add_names(json, "top_ops", summary.ops);
  add_names(json, "top_kernels", summary.kernels);
  add_names(json, "gaps", summary.gaps);
  json.field("pending_launches", summary.pending_launches).key("pending").open('[');
  for (const PendingWork& work : summary.pending) {
    json.open('{').field("name", work.name).field("launched_by", work.launched_by);
    json.field("device", work.device).field("stream", work.stream).field("count", work.count);
    json.close('}');
  }
  json.close(']');
  add_stacks(json, "hottest_stacks", summary.stacks, summary.info);
  add_stacks(json, "subject_stacks", summary.subject_stacks, summary.info);
  add_list(json, "warnings", warnings);
}

}  // namespace contprof
