#include "dump/info_json.h"

namespace contprof {

void add_fields(Json& json, const Trigger& trigger) {
  json.field("kind", trigger.kind).field("reason", trigger.reason);
  json.field("time_ns", trigger.time_ns);
  json.field("incident", trigger.incident).field("recovered", trigger.recovered);
  if (trigger.tid != 0) json.field("tid", trigger.tid);
  json.field("merged", trigger.merged).field("suppressed", trigger.suppressed);
  if (!trigger.subject) return;
  const Subject& subject = *trigger.subject;
  json.key("subject").open('{');
  json.field("category", subject.category).field("name", subject.name).field("args", subject.args);
  json.field("tid", subject.tid)
      .field("start_ns", subject.start_ns)
      .field("end_ns", subject.end_ns);
  json.field("unfinished", subject.unfinished).field("limit_ms", subject.limit_ms);
  json.close('}');
}

void add_fields(Json& json, const Coverage& coverage) {
  json.field("held_s", coverage.held_s).field("lost", coverage.lost);
  json.field("before_window", coverage.before_window);
  json.field("buffer_for_window", coverage.buffer_for_window);
  json.field("overview_threshold_ms", coverage.overview_threshold_ms);
  json.field("threshold_raises", coverage.threshold_raises);
  json.field("names_moved_to_detail", coverage.names_moved_to_detail);
  if (coverage.left_out.empty()) return;
  json.key("left_out").open('[');
  for (const std::string& sentence : coverage.left_out) json.value(sentence);
  json.close(']');
}

void add_fields(Json& json, const RecordingInfo& info) {
  json.field("written_by", info.written_by).field("host", info.host).field("pid", info.pid);
  json.field("program", info.program).field("buffer", info.buffer).field("window_s", info.window_s);
  json.field("job", info.job).field("begin_ns", info.begin_ns).field("end_ns", info.end_ns);
  if (const std::optional<RankInfo>& place = info.rank) {
    json.field("rank", place->rank).field("world_size", place->world_size);
    json.field("clock_offset_ns", place->clock_offset_ns);
    json.field("clock_error_ns", place->clock_error_ns);
  }
  json.key("trigger").open('{');
  add_fields(json, info.trigger);
  json.close('}');
  add_fields(json, info.coverage);
  json.field("sources", info.sources);
}

}  // namespace contprof
