#pragma once

#include <cstdint>
#include <string_view>
#include <variant>

#include "recorder/args.h"

namespace contprof {

// `Packer` is a msgpack::packer.
template <typename Packer>
void pack_text(Packer& packer, std::string_view text) {
  const auto size = static_cast<std::uint32_t>(text.size());
  packer.pack_str(size).pack_str_body(text.data(), size);
}

template <typename Packer>
void pack_value(Packer& packer, const ArgValue& value) {
  if (const auto* flag = std::get_if<bool>(&value)) {
    *flag ? packer.pack_true() : packer.pack_false();
  } else if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    packer.pack_int64(*integer);
  } else if (const auto* real = std::get_if<double>(&value)) {
    packer.pack_double(*real);
  } else if (const auto* text = std::get_if<std::string_view>(&value)) {
    pack_text(packer, *text);
  } else if (const auto* list = std::get_if<std::span<const std::int64_t>>(&value)) {
    packer.pack_array(static_cast<std::uint32_t>(list->size()));
    for (const std::int64_t item : *list) packer.pack_int64(item);
  } else {
    packer.pack_nil();
  }
}

}  // namespace contprof
