#include "recorder/pace/sizes.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace contprof::pace {
namespace {

bool is_plausible_size(double value) { return value > 0 && value < 1e15; }

}  // namespace

bool names_a_size(std::string_view key) {
  if (key.ends_with("_ms") || key.ends_with("_s") || key.ends_with("id") || key.ends_with("idx") ||
      key.ends_with("index")) {
    return false;
  }
  constexpr std::array kWords{"batch_", "token", "size", "len", "num_", "rows", "items"};
  return key == "batch" || key == "bs" || key == "n" || key.starts_with("n_") ||
         std::ranges::any_of(kWords, [key](auto word) { return key.find(word) != key.npos; });
}

Size size_of(std::string_view args) {
  Size size;
  for_each_arg(args, [&size](std::string_view key, const ArgValue& value) {
    const double number = as_number(value).value_or(0);
    if (!is_plausible_size(number) || !names_a_size(key)) return;
    const auto step = static_cast<std::uint32_t>(std::lround(3 * std::log2(number + 1)));
    size.kind += (static_cast<std::uint32_t>(std::hash<std::string_view>()(key)) | 1) * (step + 1);
    size.amount *= number;
    ++size.keys;
  });
  return size;
}

void StepSizes::add(std::string_view name, double value) {
  const auto* known = std::ranges::find(kNames, name);
  if (known != kNames.end() && is_plausible_size(value)) sums_[known - kNames.begin()] += value;
}

// for_each_arg() allocates, which a Writer must not. So this looks for each name as msgpack has it,
// followed by a whole number.
void StepSizes::add_args(std::string_view args) {
  for (const std::string_view name : kNames) {
    const auto byte = [&args](std::size_t at) { return static_cast<unsigned char>(args[at]); };
    std::size_t at = args.find(name, 1);
    while (at != args.npos && byte(at - 1) != (0xa0 | name.size())) at = args.find(name, at + 1);
    if (at == args.npos || (at += name.size()) == args.size()) continue;
    const bool is_long = byte(at) >= 0xcc && byte(at) <= 0xce;
    const std::size_t length = is_long ? std::size_t{1} << (byte(at) - 0xcc) : 0;
    double value = byte(at) < 0x80 ? byte(at) : 0;
    for (std::size_t i = 1; i <= length && at + length < args.size(); ++i)
      value = value * 256 + byte(at + i);
    add(name, value);
  }
}

void StepSizes::move_to(ArgsBuilder& args) {
  for (std::size_t i = 0; i < kNames.size(); ++i) {
    const double sum = std::exchange(sums_[i], 0);
    if (is_plausible_size(sum)) args.add(kNames[i], static_cast<std::int64_t>(std::ceil(sum)));
  }
}

}  // namespace contprof::pace
