// The header and the footer.
#include "dump/frd/msgpack_fields.h"

namespace contprof::frd {

template <>
struct Fields<Subject> {
  static void each(auto& value, auto&& field) {
    field("category", value.category);
    field("name", value.name);
    field("args", value.args);
    field("tid", value.tid);
    field("start_ns", value.start_ns);
    field("end_ns", value.end_ns);
    field("unfinished", value.unfinished);
    field("limit_ms", value.limit_ms);
  }
};

template <>
struct Fields<Trigger> {
  static void each(auto& value, auto&& field) {
    field("kind", value.kind);
    field("reason", value.reason);
    field("time_ns", value.time_ns);
    field("incident", value.incident);
    field("tid", value.tid);
    field("recovered", value.recovered);
    field("subject", value.subject);
    field("merged", value.merged);
    field("suppressed", value.suppressed);
  }
};

template <>
struct Fields<Coverage> {
  static void each(auto& value, auto&& field) {
    field("held_s", value.held_s);
    field("lost", value.lost);
    field("before_window", value.before_window);
    field("buffer_for_window", value.buffer_for_window);
    field("overview_threshold_ms", value.overview_threshold_ms);
    field("threshold_raises", value.threshold_raises);
    field("names_moved_to_detail", value.names_moved_to_detail);
  }
};

template <>
struct Fields<RankInfo> {
  static void each(auto& value, auto&& field) {
    field("rank", value.rank);
    field("world_size", value.world_size);
    field("clock_offset_ns", value.clock_offset_ns);
    field("clock_error_ns", value.clock_error_ns);
  }
};

template <>
struct Fields<RecordingInfo> {
  static void each(auto& value, auto&& field) {
    field("written_by", value.written_by);
    field("host", value.host);
    field("pid", value.pid);
    field("program", value.program);
    field("job", value.job);
    field("rank", value.rank);
    field("groups", value.groups);
    field("buffer", value.buffer);
    field("window_s", value.window_s);
    field("end_ns", value.end_ns);
    field("trigger", value.trigger);
    field("coverage", value.coverage);
    field("sources", value.sources);
    field("threads", value.threads);
  }
};

template <>
struct Fields<IndexEntry> {
  static void each(auto& value, auto&& field) {
    field("offset", value.offset);
    field("lane", value.lane);
    field("count", value.count);
    field("begin_ns", value.begin_ns);
    field("end_ns", value.end_ns);
  }
};

template <>
struct Fields<Footer> {
  static void each(auto& value, auto&& field) {
    field("coverage", value.coverage);
    field("index", value.index);
  }
};

namespace {

constexpr std::string_view kMagic = "contprof";

}  // namespace

std::string encode_header(const RecordingInfo& info) {
  Packer packer;
  packer.begin_struct(info, 3);
  packer.field("type", "header");
  packer.field("format", kMagic);
  packer.field("version", kFormatVersion);
  packer.put_fields(info);
  return packer.take();
}

RecordingInfo decode_header(std::string_view bytes) {
  const msgpack::object_handle parsed = parse(bytes);
  const Value header(parsed.get());
  std::string magic;
  std::uint64_t version = 0;
  header.field("format", magic);
  header.field("version", version);
  if (magic != kMagic || version == 0) throw FormatError("it has no contprof header");
  if (version > kFormatVersion) {
    throw NewerFormat("it has format version " + std::to_string(version) +
                      ", and this program reads up to " + std::to_string(kFormatVersion) +
                      "; upgrade contprof");
  }
  RecordingInfo info;
  header.get(info);
  const auto is_time = [](std::int64_t ns) { return ns >= 0 && ns <= kLatestTime * kTimeUnitNs; };
  const std::optional<Subject>& subject = info.trigger.subject;
  if (!is_time(info.end_ns) || !is_time(info.trigger.time_ns) ||
      (subject && (!is_time(subject->start_ns) || !is_time(subject->end_ns)))) {
    throw FormatError("its header has an impossible time");
  }
  return info;
}

std::string encode(const Footer& footer) {
  Packer packer;
  packer.begin_struct(footer, 1);
  packer.field("type", "footer");
  packer.put_fields(footer);
  return packer.take();
}

bool decode(std::string_view bytes, Footer& footer) {
  const msgpack::object_handle parsed = parse(bytes);
  const Value value(parsed.get());
  std::string type;
  value.field("type", type);
  if (type == "footer") value.get(footer);
  return type == "footer";
}

}  // namespace contprof::frd
