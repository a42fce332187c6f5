#include "fr_dump/output/timeline/perfetto/args.h"

#include <nlohmann/json.hpp>
#include <protozero/pbf_writer.hpp>

namespace contprof::pftrace {
namespace {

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

}  // namespace contprof::pftrace
