#include "fr_dump/model/conventions.h"

#include <strings.h>

#include "recorder/args.h"

namespace contprof {

bool is_slice(Category category) {
  constexpr std::array kOthers{Category::kMark,        Category::kCounter, Category::kSample,
                               Category::kNativeStack, Category::kUsage,   Category::kTask};
  return std::ranges::count(kOthers, category) == 0;
}

std::uint32_t device_of(const Event& work) {
  // The recorder writes it first, as a small number, which spares parsing for most events.
  constexpr std::string_view kFirstKey =
      "\xa6"
      "device";
  if (work.args.size() > kFirstKey.size() && work.args.starts_with(kFirstKey)) {
    const auto small = static_cast<unsigned char>(work.args[kFirstKey.size()]);
    if (small < 0x80) return small;
  }
  std::uint32_t device = 0;
  for_each_arg(work.args, [&device](std::string_view key, const ArgValue& value) {
    const auto* number = std::get_if<std::int64_t>(&value);
    if (key == "device" && number != nullptr) device = static_cast<std::uint16_t>(*number);
  });
  return device;
}

double amount_in(const Event& event, std::string_view key) {
  const double value = number_arg(event.args, key).value_or(0);
  return value > 0 && value < 1e15 ? value : 0;
}

std::int64_t last_taken_ns(const Event& sample) {
  const auto held_ns = static_cast<std::int64_t>(amount_in(sample, "held_us") * 1e3);
  return sample.end_ns - std::min(held_ns + 1, sample.end_ns - sample.start_ns);
}

std::uint32_t stride_of(const Event& sample) {
  const double stride = number_arg(sample.args, "stride").value_or(1);
  return stride > 1 && stride < 1e9 ? static_cast<std::uint32_t>(stride) : 1;
}

bool has_arg(const Event& event, std::string_view key) {
  bool has = false;
  for_each_arg(event.args, [&](std::string_view name, const ArgValue&) { has |= name == key; });
  return has;
}

RequestIds::RequestIds(const Event& event) {
  const bool can_have_one = event.category == Category::kMark ||
                            (traits(event.category).timed && event.category != Category::kOp);
  if (!can_have_one || event.args.empty()) return;
  for_each_arg(event.args, [this](std::string_view key, const ArgValue& value) {
    if (key == "traceparent" && std::holds_alternative<std::string_view>(value))
      traceparent = std::get<std::string_view>(value);
    const auto* known = std::ranges::find(kKeys, key);
    if (known == kKeys.end()) return;
    std::string& id = by_key[known - kKeys.begin()];
    if (const auto* text = std::get_if<std::string_view>(&value)) id = *text;
    if (const auto* number = std::get_if<std::int64_t>(&value)) id = std::to_string(*number);
  });
}

bool RequestIds::has(std::string_view id) const {
  constexpr std::size_t kTraceIdAt = 3;
  constexpr std::size_t kTraceIdLength = 32;
  if (id.empty()) return false;
  const bool is_trace_id = id.size() == kTraceIdLength && traceparent.size() > kTraceIdAt &&
                           strncasecmp(id.data(), &traceparent[kTraceIdAt], kTraceIdLength) == 0;
  return is_trace_id || id == traceparent || std::ranges::count(by_key, id) != 0;
}

const std::string& RequestIds::main() const {
  return *std::find_if_not(by_key.begin(), by_key.end() - 1, std::mem_fn(&std::string::empty));
}

}  // namespace contprof
