#include "fr_dump/input/chrome_trace/event_args.h"

#include <algorithm>
#include <array>
#include <msgpack/pack.hpp>

#include "fr_dump/input/chrome_trace/json_scanner.h"
#include "recorder/args.h"

namespace contprof::chrome_trace {
namespace {

// Ids that mean nothing outside the file, and what becomes a flag.
constexpr std::array<std::string_view, 10> kBookkeeping{
    "External id", "Ev Idx",   "Record function id", "Python id",  "Python parent id",
    "external id", "finished", "unfinished",         "Trace name", "Trace iteration"};
// These have fields of their own, or are worked out again on export.
constexpr std::array<std::string_view, 7> kDerivedForGpuWork{
    "device",  "stream",         "correlation", "memory bandwidth (GB/s)",
    "pending", "cuda_sync_kind", "launched by"};

struct StringOutput {
  std::string& bytes;

  void write(const char* data, std::size_t count) { bytes.append(data, count); }
};

bool is_kept(std::string_view key, Category category) {
  // Readers take a call that has any argument for one that failed.
  if (category == Category::kCudaCall) return key == "error";
  if (category == Category::kImported && key == "cat") return false;
  if (is_on_device(category) && std::ranges::count(kDerivedForGpuWork, key) != 0) return false;
  return std::ranges::find(kBookkeeping, key) == kBookkeeping.end();
}

}  // namespace

void ArgsPacker::clear() {
  bytes_.clear();
  cut_ = false;
}

void ArgsPacker::add(std::string_view key, const ArgValue& value) {
  const std::size_t before = bytes_.size();
  StringOutput output{bytes_};
  msgpack::packer packer(output);
  pack_text(packer, key);
  pack_value(packer, value);
  if (bytes_.size() <= kLongestText) return;
  bytes_.resize(before);
  cut_ = true;
}

bool ArgsPacker::read_integers(const Value& array, bool is_of_sizes) {
  integers_.clear();
  Scanner scanner(array.raw, array.quotes);
  return scanner.list('[', ']', [&] {
    Value item;
    if (scanner.peek() == '[' || !scanner.value(item, Scanner::Place::kItem)) return false;
    const auto integer = is_of_sizes ? integer_of(item) : plain_integer(item.raw);
    if (!integer || (item.kind != Value::Kind::kWord && !is_of_sizes)) return false;
    integers_.push_back(*integer);
    return integers_.size() <= kLongestText;
  });
}

void ArgsPacker::add_json(std::string_view key, const Value& value) {
  if (value.kind == Value::Kind::kWord || !value) {
    if (const std::optional<std::int64_t> whole = plain_integer(value.raw)) return add(key, *whole);
    if (value.raw == "true" || value.raw == "false") return add(key, value.raw == "true");
    if (value.raw == "null" || !value) return add(key, {});
    if (const std::optional<double> real = real_of(value)) return add(key, *real);
  }
  if (value.kind == Value::Kind::kArray && !key.starts_with("Input ") &&
      read_integers(value, key == "grid" || key == "block")) {
    return add(key, std::span<const std::int64_t>(integers_));
  }
  add(key, text_of(value, text_space_));
}

void ArgsPacker::add_all(const RawEvent& event, Category category) {
  cut_ |= event.args.size() > kMostArgs;
  for (const auto& [raw_key, value] : event.args) {
    std::string_view key = text_of(raw_key, key_space_);
    if (key == "Input dims") key = "Input Dims";  // as torch 1.8 had it
    if (!is_kept(key, category)) continue;
    const bool is_count =
        key == "bytes" ? is_on_device(category) : key == "In msg nelems" || key == "Seq";
    const std::optional<std::int64_t> count = is_count ? integer_of(value) : std::nullopt;
    count ? add(key, *count) : add_json(key, value);
  }
}

}  // namespace contprof::chrome_trace
