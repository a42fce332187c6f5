// The header, checkpoints and the footer.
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
    field("left_out", value.left_out);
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
struct Fields<Checkpoint::Stretch> {
  static void each(auto& value, auto&& field) {
    field("lane", value.lane);
    field("begin_ns", value.time.begin_ns);
    field("end_ns", value.time.end_ns);
    field("files", value.files);
  }
};

template <>
struct Fields<Checkpoint> {
  static void each(auto& value, auto&& field) {
    field("stream", value.stream);
    field("number", value.number);
    field("lane", value.lane);
    field("begin_ns", value.time.begin_ns);
    field("end_ns", value.time.end_ns);
    field("whole", value.whole);
    field("lost", value.lost);
    field("sources", value.sources);
    field("threads", value.threads);
  }
};

template <>
struct Fields<Footer> {
  static void each(auto& value, auto&& field) {
    field("coverage", value.coverage);
    field("index", value.index);
    field("checkpoint", value.checkpoint);
    field("attachments", value.attachments);
  }
};

namespace {

constexpr std::string_view kMagic = "contprof";

bool is_time(std::int64_t ns) { return ns >= 0 && ns <= kLatestTime * kTimeUnitNs; }

void check_times(const Checkpoint& checkpoint) {
  const auto is_valid = [](const Period& time) {
    return is_time(time.begin_ns) && is_time(time.end_ns) && time.begin_ns <= time.end_ns;
  };
  if (!is_valid(checkpoint.time) ||
      !std::ranges::all_of(checkpoint.whole, is_valid, &Checkpoint::Stretch::time)) {
    throw FormatError("a checkpoint has an impossible time");
  }
}

}  // namespace

std::string encode_header(const RecordingInfo& given) {
  // A damaged ring's times must not make the whole file unreadable.
  RecordingInfo info = given;
  for (std::int64_t* ns : {&info.end_ns, &info.trigger.time_ns}) {
    *ns = std::clamp<std::int64_t>(*ns, 0, kLatestTime * kTimeUnitNs);
  }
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
  const std::optional<Subject>& subject = info.trigger.subject;
  if (!is_time(info.end_ns) || !is_time(info.trigger.time_ns) ||
      (subject && (!is_time(subject->start_ns) || !is_time(subject->end_ns)))) {
    throw FormatError("its header has an impossible time");
  }
  return info;
}

void Checkpoint::add(const Checkpoint& later) {
  time.end_ns = std::max(time.end_ns, later.time.end_ns);
  for (const Stretch& next : later.whole) {
    Stretch* last = whole.empty() ? nullptr : &whole.back();
    if (last != nullptr && last->files == 1 && next.files == 1 && last->lane == next.lane &&
        last->time.end_ns == next.time.begin_ns) {
      last->time.end_ns = next.time.end_ns;
    } else {
      whole.push_back(next);
    }
  }
  for (const auto& [name, count] : later.lost) lost[name] = count;
  for (const auto& [name, status] : later.sources) sources[name] = status;
  for (const auto& [tid, name] : later.threads) threads[tid] = name;
}

std::string encode(const Checkpoint& checkpoint) {
  Packer packer;
  packer.begin_struct(checkpoint, 1);
  packer.field("type", "checkpoint");
  packer.put_fields(checkpoint);
  return packer.take();
}

bool decode(std::string_view bytes, Checkpoint& checkpoint) {
  const msgpack::object_handle parsed = parse(bytes);
  const Value value(parsed.get());
  std::string type;
  value.field("type", type);
  if (type != "checkpoint") return false;
  value.get(checkpoint);
  check_times(checkpoint);
  return true;
}

std::string encode(const Footer& footer) {
  Packer packer;
  packer.begin_struct(footer, 1);
  packer.field("type", "footer");
  packer.put_fields(footer);
  return packer.take();
}

std::string encode_attachment(std::string_view name, std::string_view content) {
  Packer packer;
  packer.begin_map(3);
  packer.field("type", "attachment");
  packer.field("name", name);
  packer.field("content", content);
  return packer.take();
}

std::string decode_attachment(std::string_view bytes) {
  const msgpack::object_handle parsed = parse(bytes);
  const msgpack::object* content = Value(parsed.get()).find("content");
  if (content == nullptr) throw FormatError("an attachment is missing");
  return std::string(Value(*content).text());
}

bool decode(std::string_view bytes, Footer& footer) {
  const msgpack::object_handle parsed = parse(bytes);
  const Value value(parsed.get());
  std::string type;
  value.field("type", type);
  if (type != "footer") return false;
  const msgpack::object* index = value.find("index");
  if (index != nullptr && Value(*index).items().size() > kMaxBlocks) {
    throw FormatError("the index is too long");
  }
  value.get(footer);
  if (footer.checkpoint) check_times(*footer.checkpoint);
  for (const IndexEntry& entry : footer.index) {
    if (entry.count > kMaxBlockEvents) throw FormatError("the index has an impossible count");
  }
  return true;
}

}  // namespace contprof::frd
