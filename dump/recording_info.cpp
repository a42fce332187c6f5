#include "dump/recording_info.h"

namespace contprof {
namespace {

class JsonFields {
 public:
  explicit JsonFields(Json& json) : json_(json) {}

  void operator()(std::string_view key, const auto& value) { put(json_.key(key), value); }
  template <typename T>
  void operator()(std::string_view key, const T& value, bool /*if_set*/) {
    if (value != T()) (*this)(key, value);
  }
  void operator()(std::string_view key, const std::optional<Subject>& value, bool /*if_set*/) {
    if (value) (*this)(key, *value);
  }

 private:
  static void put(Json& json, const auto& value) { json.value(value); }
  static void put(Json& json, const TriggerKind& kind) { json.value(kind.name()); }
  template <Described T>
  static void put(Json& json, const T& value) {
    add_fields(json.open('{'), value);
    json.close('}');
  }

  Json& json_;
};

}  // namespace

TriggerKind TriggerKind::named(std::string_view name) {
  TriggerKind kind(static_cast<Value>(std::ranges::find(kNames, name) - kNames.begin()));
  if (kind == kOther) kind.other_ = name;
  return kind;
}

void add_fields(Json& json, const Subject& subject) {
  Fields<Subject>::each(subject, JsonFields(json));
}

void add_fields(Json& json, const Trigger& trigger) {
  Fields<Trigger>::each(trigger, JsonFields(json));
}

void add_fields(Json& json, const CoverageInfo& coverage) {
  Fields<CoverageInfo>::each(coverage, JsonFields(json));
}

void add_fields(Json& json, const RecordingInfo& info) {
  each_plain_field(info, JsonFields(json.field("begin_ns", info.begin_ns)));
  if (info.rank) Fields<RankInfo>::each(*info.rank, JsonFields(json));
  add_fields(json, info.coverage);
}

}  // namespace contprof
