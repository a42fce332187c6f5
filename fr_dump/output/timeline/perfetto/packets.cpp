#include "fr_dump/output/timeline/perfetto/packets.h"

#include <zlib.h>

#include <new>
#include <nlohmann/json.hpp>
#include <protozero/pbf_writer.hpp>
#include <utility>

#include "base/text.h"
#include "recorder/event.h"

namespace contprof::timeline::perfetto {
namespace {

constexpr std::uint32_t kEventSequence = 1;
constexpr std::uint32_t kDescriptionSequence = 2;
constexpr std::size_t kBatchBytes = std::size_t{256} << 10;  // Perfetto asks for under 512 KB

std::string first_packet(std::int64_t base_ns) {
  std::string bytes;
  protozero::pbf_writer first(bytes);
  first.add_uint32(packet::kSequenceId, kEventSequence);
  first.add_uint32(packet::kSequenceFlags, packet::kClearsState);
  protozero::pbf_writer(first, packet::kDefaults)
      .add_uint32(defaults::kTimestampClockId, snapshot::kOwnClock);
  {
    protozero::pbf_writer clocks(first, packet::kClockSnapshot);
    for (const std::uint32_t id : {snapshot::kBootTime, snapshot::kRealTime, snapshot::kOwnClock}) {
      protozero::pbf_writer clock(clocks, snapshot::kClock);
      clock.add_uint32(snapshot::kClockId, id);
      clock.add_uint64(snapshot::kTimestamp, id == snapshot::kRealTime ? base_ns : 0);
      if (id == snapshot::kOwnClock) clock.add_bool(snapshot::kIsIncremental, true);
    }
  }
  return bytes;
}

using protozero::pbf_writer;

void put_value(Packets& packets, pbf_writer& annotation, const ArgValue& value) {
  if (const auto* flag = std::get_if<bool>(&value)) {
    annotation.add_bool(arg::kBool, *flag);
  } else if (const auto* whole = std::get_if<std::int64_t>(&value)) {
    annotation.add_int64(arg::kInt, *whole);
  } else if (const auto* real = std::get_if<double>(&value)) {
    annotation.add_double(arg::kDouble, *real);
  } else if (const auto* list = std::get_if<std::span<const std::int64_t>>(&value);
             list != nullptr && !list->empty()) {
    for (const std::int64_t item : *list) {
      pbf_writer(annotation, arg::kItem).add_int64(arg::kInt, item);
    }
  } else {
    // An annotation cannot be without a value.
    const auto* text = std::get_if<std::string_view>(&value);
    const std::string_view nothing = list != nullptr ? "[]" : "null";
    annotation.add_uint64(arg::kTextId,
                          packets.intern(Table::kArgTexts, text != nullptr ? *text : nothing));
  }
}

pbf_writer named(Packets& packets, pbf_writer& parent, Field field, std::string_view name) {
  pbf_writer annotation(parent, field);
  annotation.add_uint64(arg::kNameId, packets.intern(Table::kArgNames, name));
  return annotation;
}

void put_json(Packets& packets, pbf_writer& annotation, const nlohmann::json& value) {
  if (value.is_boolean()) return put_value(packets, annotation, value.get<bool>());
  if (value.is_number_float()) return put_value(packets, annotation, value.get<double>());
  if (value.is_number_unsigned() && value.get<std::uint64_t>() > INT64_MAX) {
    return annotation.add_uint64(arg::kUnsigned, value.get<std::uint64_t>());
  }
  if (value.is_number()) return put_value(packets, annotation, value.get<std::int64_t>());
  if (value.is_string()) {
    return put_value(packets, annotation, std::string_view(value.get_ref<const std::string&>()));
  }
  if (value.empty()) {
    const std::string_view text = value.is_array() ? "[]" : value.is_object() ? "{}" : "null";
    return put_value(packets, annotation, text);
  }
  for (auto item = value.begin(); item != value.end(); ++item) {
    pbf_writer inner = value.is_array() ? pbf_writer(annotation, arg::kItem)
                                        : named(packets, annotation, arg::kEntry, item.key());
    put_json(packets, inner, *item);
  }
}

void append_arg(Packets& packets, std::string& out, std::string_view key, const ArgValue& value) {
  pbf_writer writer(out);
  pbf_writer annotation = named(packets, writer, event::kArg, key);
  put_value(packets, annotation, value);
}

void append_json_arg(Packets& packets, std::string& out, std::string_view key,
                     const nlohmann::json& value) {
  pbf_writer writer(out);
  pbf_writer annotation = named(packets, writer, event::kArg, key);
  put_json(packets, annotation, value);
}

}  // namespace

Packets::Packets(Output& output, std::int64_t base_ns)
    : output_(output), packet_(first_packet(std::max<std::int64_t>(base_ns, 0))) {
  // Not compressed, since readers tell the format from the first bytes.
  add_packet();
  output_.write(std::exchange(batch_, {}));
}

std::uint64_t Packets::intern(Table table, std::string_view text) {
  constexpr std::array kFields{interned::kCategories, interned::kNames, interned::kArgNames,
                               interned::kArgTexts};
  return ids_[index_of(table)].get(text, [&] {
    const std::uint64_t id = ++last_ids_[index_of(table)];
    {
      protozero::pbf_writer writer(packet_);
      writer.add_uint32(packet::kSequenceId, kEventSequence);
      writer.add_uint32(packet::kSequenceFlags, packet::kNeedsState);
      protozero::pbf_writer data(writer, packet::kInternedData);
      protozero::pbf_writer entry(data, kFields[index_of(table)]);
      entry.add_uint64(interned::kId, id);
      entry.add_string(interned::kText, valid_utf8(text));
    }
    add_packet();
    return id;
  });
}

void Packets::describe(Field field, std::string_view message) {
  protozero::pbf_writer writer(packet_);
  writer.add_uint32(packet::kSequenceId, kDescriptionSequence);
  writer.add_message(field, message.data(), message.size());
  add_packet();
}

void Packets::event(std::int64_t ns, std::string_view track_event) {
  protozero::pbf_writer writer(packet_);
  writer.add_uint64(packet::kTimestamp, ns - std::exchange(now_ns_, ns));
  writer.add_uint32(packet::kSequenceId, kEventSequence);
  writer.add_uint32(packet::kSequenceFlags, packet::kNeedsState);
  writer.add_message(packet::kTrackEvent, track_event.data(), track_event.size());
  add_packet();
}

void Packets::add_packet() {
  if (batch_.size() + packet_.size() > kBatchBytes) compress();
  protozero::pbf_writer(batch_).add_message(trace::kPacket, packet_);
  packet_.clear();
}

void Packets::compress() {
  if (batch_.empty()) return;
  constexpr int kLevel = 1;
  uLongf size = compressBound(batch_.size());
  std::string deflated(size, '\0');
  if (compress2(reinterpret_cast<Bytef*>(deflated.data()), &size,
                reinterpret_cast<const Bytef*>(batch_.data()), batch_.size(), kLevel) != Z_OK) {
    throw std::bad_alloc();
  }
  batch_.clear();
  {
    protozero::pbf_writer writer(batch_);
    protozero::pbf_writer(writer, trace::kPacket)
        .add_bytes(packet::kCompressedPackets, deflated.data(), size);
  }
  output_.write(batch_);
  batch_.clear();
}

void Annotations::append(std::string& track_event, const TraceArgs& args) {
  if (!args.hidden_key.empty()) {
    track_event += encode_recorded(args);
  } else if (!args.recorded.empty()) {
    track_event += encoded_.get(args.recorded, [&] { return encode_recorded(args); });
  }
  for (const auto& [key, value] : args.added) append_arg(packets_, track_event, key, value);
  if (args.json_object.empty()) return;
  const auto fields = nlohmann::json::parse(args.json_object);
  for (auto field = fields.begin(); field != fields.end(); ++field) {
    append_json_arg(packets_, track_event, field.key(), *field);
  }
}

std::string Annotations::encode_recorded(const TraceArgs& args) {
  std::string bytes;
  args.for_each_recorded(
      [&](std::string_view key, const ArgValue& value) { append_arg(packets_, bytes, key, value); },
      [&](std::string_view key, std::string_view json) {
        append_json_arg(packets_, bytes, key, nlohmann::json::parse(json));
      });
  return bytes;
}

}  // namespace contprof::timeline::perfetto
