// These pack and unpack structs as msgpack maps. A struct is described once, by a function that
// names its fields, and that serves both directions.
#pragma once

#include <algorithm>
#include <concepts>
#include <map>
#include <msgpack/object.hpp>
#include <msgpack/pack.hpp>
#include <msgpack/unpack.hpp>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/text.h"
#include "dump/frd/format.h"
#include "recorder/args.h"

namespace contprof::frd {

class Packer : public msgpack::packer<Packer> {
 public:
  Packer() : msgpack::packer<Packer>(*this) {}

  void write(const char* data, std::size_t size) { bytes_.append(data, size); }
  std::string take() { return std::move(bytes_); }
  void begin_map(std::size_t size) { pack_map(static_cast<std::uint32_t>(size)); }
  void begin_array(std::size_t size) { pack_array(static_cast<std::uint32_t>(size)); }

  // Stock libraries refuse text that is not UTF-8.
  void put(std::string_view text) { pack_text(*this, valid_utf8(text)); }
  template <std::same_as<TriggerKind> T>
  void put(const T& kind) {
    put(kind.name());
  }
  void put(double number) { pack_double(number); }
  template <std::integral T>
  void put(T number) {
    if constexpr (std::is_same_v<T, bool>) {
      number ? pack_true() : pack_false();
    } else if constexpr (std::is_signed_v<T>) {
      pack_int64(number);
    } else {
      pack_uint64(number);
    }
  }
  template <typename T>
  void put(const std::optional<T>& value) {
    value ? put(*value) : static_cast<void>(pack_nil());
  }
  template <typename T>
  void put(const std::vector<T>& items) {
    begin_array(items.size());
    for (const T& item : items) put(item);
  }
  template <typename T>
  void put(const std::map<std::string, T>& map) {
    begin_map(map.size());
    for (const auto& [key, item] : map) field(key, item);
  }
  // As pairs, because stock libraries refuse integer keys.
  template <typename T>
  void put(const std::map<std::uint32_t, T>& map) {
    begin_array(map.size());
    for (const auto& [key, item] : map) row(key, item);
  }
  template <Described T>
  void put(const T& value) {
    begin_struct(value, 0);
    put_fields(value);
  }

  template <typename T>
  void begin_struct(const T& value, std::size_t extra_fields) {
    Fields<T>::each(value, [&](std::string_view, const auto&...) { ++extra_fields; });
    begin_map(extra_fields);
  }
  template <typename T>
  void put_fields(const T& value) {
    Fields<T>::each(
        value, [this](std::string_view key, const auto& item, auto...) { this->field(key, item); });
  }
  template <typename T>
  void field(std::string_view key, const T& item) {
    put(key);
    put(item);
  }
  template <typename... T>
  void row(const T&... items) {
    begin_array(sizeof...(items));
    (put(items), ...);
  }

 private:
  std::string bytes_;
};

// The result refers to `bytes`.
msgpack::object_handle parse(std::string_view bytes);

// A checked view of a parsed value. Anything of the wrong type throws FormatError.
class Value {
 public:
  explicit Value(const msgpack::object& object) : object_(object) {}

  std::string_view text() const {
    expect(msgpack::type::STR);
    return {object_.via.str.ptr, object_.via.str.size};
  }
  std::string_view binary() const {
    expect(msgpack::type::BIN);
    return {object_.via.bin.ptr, object_.via.bin.size};
  }
  std::span<const msgpack::object> items() const {
    expect(msgpack::type::ARRAY);
    return {object_.via.array.ptr, object_.via.array.size};
  }
  std::span<const msgpack::object_kv> pairs() const {
    expect(msgpack::type::MAP);
    return {object_.via.map.ptr, object_.via.map.size};
  }
  // Null if the map has no such key.
  const msgpack::object* find(std::string_view key) const {
    for (const msgpack::object_kv& pair : pairs()) {
      if (Value(pair.key).text() == key) return &pair.val;
    }
    return nullptr;
  }

  void get(std::string& out) const { out = text(); }
  void get(TriggerKind& out) const { out = TriggerKind::named(text()); }
  void get(bool& out) const {
    expect(msgpack::type::BOOLEAN);
    out = object_.via.boolean;
  }
  void get(double& out) const {
    if (object_.type == msgpack::type::FLOAT64 || object_.type == msgpack::type::FLOAT32) {
      out = object_.via.f64;
    } else {
      std::int64_t whole = 0;
      get(whole);
      out = static_cast<double>(whole);
    }
  }
  template <std::integral T>
  void get(T& out) const {
    const bool negative = object_.type == msgpack::type::NEGATIVE_INTEGER;
    if (!negative) expect(msgpack::type::POSITIVE_INTEGER);
    if (negative ? !std::in_range<T>(object_.via.i64) : !std::in_range<T>(object_.via.u64)) {
      throw FormatError("a number is out of range");
    }
    out = static_cast<T>(object_.via.u64);
  }
  template <typename T>
  void get(std::optional<T>& out) const {
    if (object_.type != msgpack::type::NIL) get(out.emplace());
  }
  template <typename T>
  void get(std::vector<T>& out) const {
    out.clear();
    for (const msgpack::object& item : items()) Value(item).get(out.emplace_back());
  }
  template <typename T>
  void get(std::map<std::string, T>& out) const {
    for (const auto& pair : pairs()) Value(pair.val).get(out[std::string(Value(pair.key).text())]);
  }
  template <typename T>
  void get(std::map<std::uint32_t, T>& out) const {
    for (const msgpack::object& item : items()) {
      std::pair<std::uint32_t, T> pair;
      Value(item).row(pair.first, pair.second);
      out.insert(std::move(pair));
    }
  }
  template <Described T>
  void get(T& out) const {
    Fields<T>::each(out,
                    [this](std::string_view key, auto& item, auto...) { this->field(key, item); });
  }

  // A missing field keeps its value, and unknown ones are ignored, so formats can grow.
  template <typename T>
  void field(std::string_view key, T& out) const {
    if (const msgpack::object* found = find(key)) Value(*found).get(out);
  }
  template <typename... T>
  void row(T&... out) const {
    if (items().size() < sizeof...(out)) throw FormatError("a row is too short");
    const msgpack::object* item = items().data();
    (Value(*item++).get(out), ...);
  }

 private:
  void expect(msgpack::type::object_type type) const {
    if (object_.type != type) throw FormatError("a value has the wrong type");
  }

  const msgpack::object& object_;
};

}  // namespace contprof::frd
