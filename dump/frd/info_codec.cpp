// The header, checkpoints and the footer.
#include "dump/frd/msgpack_fields.h"

template <>
struct contprof::Fields<contprof::RecordingInfo> {
  static void each(auto& value, auto&& field) {
    each_plain_field(value, field);
    field("rank", value.rank);
    field("groups", value.groups);
    field("coverage", value.coverage);
    field("threads", value.threads);
  }
};

template <>
struct contprof::Fields<contprof::frd::IndexEntry> {
  static void each(auto& value, auto&& field) {
    field("offset", value.offset);
    field("lane", value.lane);
    field("count", value.count);
    field("begin_ns", value.begin_ns);
    field("end_ns", value.end_ns);
  }
};

template <>
struct contprof::Fields<contprof::frd::Checkpoint::Stretch> {
  static void each(auto& value, auto&& field) {
    field("lane", value.lane);
    field("begin_ns", value.time.begin_ns);
    field("end_ns", value.time.end_ns);
    field("files", value.files);
  }
};

template <>
struct contprof::Fields<contprof::frd::Checkpoint> {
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
struct contprof::Fields<contprof::frd::Footer> {
  static void each(auto& value, auto&& field) {
    field("coverage", value.coverage);
    field("index", value.index);
    field("checkpoint", value.checkpoint);
    field("attachments", value.attachments);
  }
};

namespace contprof::frd {
namespace {

constexpr std::string_view kMagic = "contprof";

bool is_time(std::int64_t ns) { return ns >= 0 && ns <= kLatestTime * kTimeUnitNs; }

bool lacks(const Value& parent, std::string_view object, std::string_view key) {
  const msgpack::object* found = parent.find(object);
  return found != nullptr && Value(*found).find(key) == nullptr;
}

// Release 0.1 wrote these facts only in sentences, so these two take them from its wording.
void migrate(const Value& header, Trigger& trigger) {
  if (!lacks(header, "trigger", "stopped")) return;
  constexpr std::string_view kHere = "; here, ";
  const std::string& reason = trigger.reason;
  const bool is_peer = trigger.kind == TriggerKind::kPeer;
  if (const std::size_t here = reason.rfind(kHere); is_peer && here != std::string::npos) {
    trigger.own_reason = reason.substr(here + kHere.size());
  }
  trigger.killed = trigger.recovered && reason.ends_with("or the OOM killer");
  trigger.stopped = (is_peer || trigger.kind == TriggerKind::kExternal) &&
                    (reason.ends_with("may be stopped") || reason.ends_with("was stopped"));
  trigger.exception = (trigger.recovered || trigger.kind == TriggerKind::kCrash) &&
                      (is_peer ? trigger.own_reason : reason).starts_with("uncaught ");
}

void migrate(const Value& header_or_footer, CoverageInfo& coverage) {
  if (!lacks(header_or_footer, "coverage", "filtered")) return;
  coverage.filtered = std::ranges::any_of(coverage.left_out, [](const std::string& sentence) {
    return sentence.starts_with("events that do not match") ||
           sentence.starts_with("to fit --max-size");
  });
}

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
  migrate(header, info.trigger);
  migrate(header, info.coverage);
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
  if (valid_utf8(content) == content) {
    packer.field("content", content);
  } else {
    const auto size = static_cast<std::uint32_t>(content.size());
    packer.put("content");
    packer.pack_bin(size).pack_bin_body(content.data(), size);
  }
  return packer.take();
}

std::string decode_attachment(std::string_view bytes) {
  const msgpack::object_handle parsed = parse(bytes);
  const msgpack::object* content = Value(parsed.get()).find("content");
  if (content == nullptr) throw FormatError("an attachment is missing");
  const Value value(*content);
  return std::string(content->type == msgpack::type::BIN ? value.binary() : value.text());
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
  migrate(value, footer.coverage);
  if (footer.checkpoint) check_times(*footer.checkpoint);
  for (const IndexEntry& entry : footer.index) {
    if (entry.count > kMaxBlockEvents) throw FormatError("the index has an impossible count");
  }
  return true;
}

}  // namespace contprof::frd
