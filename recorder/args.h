// An event's arguments are msgpack keys and values in turn, with no map header. Readers take whole
// pairs only, so the bytes may be cut anywhere.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

namespace contprof {

inline constexpr std::size_t kMaxArgsBytes = 1024;
inline constexpr std::size_t kMaxArgText = 256;

using ArgValue = std::variant<std::monostate, bool, std::int64_t, double, std::string_view,
                              std::span<const std::int64_t>>;

// Builds arguments in place, without allocating.
class ArgsBuilder {  // NOLINT(cppcoreguidelines-pro-type-member-init): only size_ bytes are read
 public:
  // Shortens long text and leaves out a pair that does not fit. Either sets cut().
  ArgsBuilder& add(std::string_view key, const ArgValue& value);

  std::string_view bytes() const { return {buffer_.data(), size_}; }
  bool cut() const { return cut_; }

 private:
  std::array<char, kMaxArgsBytes> buffer_;
  std::size_t size_ = 0;
  bool cut_ = false;
};

// Stops quietly at the first pair that is incomplete or malformed.
void for_each_arg(std::string_view args,
                  const std::function<void(std::string_view key, const ArgValue& value)>& visit);

inline std::optional<double> as_number(const ArgValue& value) {
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return static_cast<double>(*whole);
  if (const auto* real = std::get_if<double>(&value)) return *real;
  return std::nullopt;
}

// These give nothing, or empty text, if the key is missing or its value is of another kind.
std::optional<double> number_arg(std::string_view args, std::string_view key);
std::string_view text_arg(std::string_view args, std::string_view key);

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
