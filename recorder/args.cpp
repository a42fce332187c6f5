#include "recorder/args.h"

#include <algorithm>
#include <limits>
#include <msgpack/null_visitor.hpp>
#include <msgpack/pack.hpp>
#include <msgpack/unpack.hpp>
#include <utility>
#include <vector>

#include "base/text.h"

namespace contprof {
namespace {

struct BoundedOutput {
  std::span<char> space;
  std::size_t size;

  void write(const char* data, std::size_t count) {
    if (size + count <= space.size()) std::copy_n(data, count, space.data() + size);
    size += count;
  }
};

// Reads one value of the types that ArgValue has. Anything else becomes nil or fails.
struct ValueReader : msgpack::null_visitor {
  ArgValue value;
  std::vector<std::int64_t> list;
  bool in_list = false;

  bool set(const ArgValue& scalar) {
    value = scalar;
    return !in_list;
  }
  bool visit_boolean(bool flag) { return set(flag); }
  bool visit_float32(float real) { return set(double{real}); }
  bool visit_float64(double real) { return set(real); }
  bool visit_str(const char* data, std::uint32_t size) { return set(std::string_view(data, size)); }
  bool visit_negative_integer(std::int64_t integer) {
    if (in_list) list.push_back(integer);
    value = integer;
    return true;
  }
  bool visit_positive_integer(std::uint64_t integer) {
    if (integer > std::numeric_limits<std::int64_t>::max())
      return set(static_cast<double>(integer));
    return visit_negative_integer(static_cast<std::int64_t>(integer));
  }
  bool start_array(std::uint32_t /*size*/) { return !std::exchange(in_list, true); }
  bool end_array() {
    value = std::span<const std::int64_t>(list);
    return true;
  }
  static bool start_map(std::uint32_t /*size*/) { return false; }
};

}  // namespace

ArgsBuilder& ArgsBuilder::add(std::string_view key, const ArgValue& value) {
  const auto shorten = [this](std::string_view text) {
    cut_ |= text.size() > kMaxArgText;
    return cut_utf8(text, kMaxArgText);
  };
  BoundedOutput output{buffer_, size_};
  msgpack::packer packer(output);
  pack_text(packer, shorten(key));
  const auto* text = std::get_if<std::string_view>(&value);
  pack_value(packer, text != nullptr ? ArgValue(shorten(*text)) : value);
  if (output.size <= buffer_.size()) {
    size_ = output.size;
  } else {
    cut_ = true;
  }
  return *this;
}

void for_each_arg(std::string_view args,
                  const std::function<void(std::string_view, const ArgValue&)>& visit) {
  std::size_t offset = 0;
  const auto next = [&](ValueReader& reader) {
    return offset < args.size() && msgpack::parse(args.data(), args.size(), offset, reader);
  };
  for (;;) {
    ValueReader key;
    ValueReader value;
    if (!next(key) || !next(value) || !std::holds_alternative<std::string_view>(key.value)) return;
    visit(std::get<std::string_view>(key.value), value.value);
  }
}

std::optional<double> number_arg(std::string_view args, std::string_view key) {
  std::optional<double> found;
  for_each_arg(args, [&found, &key](std::string_view name, const ArgValue& value) {
    if (name == key && as_number(value)) found = as_number(value);
  });
  return found;
}

std::string_view text_arg(std::string_view args, std::string_view key) {
  std::string_view found;
  for_each_arg(args, [&found, &key](std::string_view name, const ArgValue& value) {
    const auto* text = std::get_if<std::string_view>(&value);
    if (text != nullptr && name == key) found = *text;
  });
  return found;
}

}  // namespace contprof
