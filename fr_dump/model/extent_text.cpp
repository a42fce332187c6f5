#include "fr_dump/model/extent_text.h"

#include <fmt/core.h>

#include "base/text.h"
#include "dump/dump_folder.h"

namespace contprof {

std::string exact_time(std::int64_t ns) {
  std::string fraction = fmt::format("{:09}", ns % 1'000'000'000);
  while (fraction.size() > 3 && fraction.ends_with("000")) fraction.resize(fraction.size() - 3);
  return format_utc(ns, "%Y-%m-%d %H:%M:%S.") + fraction + " UTC";
}

std::string period_text(const Period& time) {
  const auto rounded = [](std::int64_t ns) { return exact_time(ns - ns % 1'000'000); };
  return rounded(time.begin_ns) + " to " + rounded(time.end_ns);
}

std::string extent_text(const Extent& extent) {
  constexpr std::size_t kMostListed = 12;
  const std::vector<Extent::Part> parts = extent.parts();
  std::string text = "Range    " + period_text(extent.range) + "\n";
  for (std::size_t i = 0; i < std::min(parts.size(), kMostListed); ++i) {
    const auto& [time, held] = parts[i];
    text += fmt::format("{:9}{}: {}, {}\n", "", kHeldNames[index_of(held)],
                        format_seconds(time.seconds()),
                        parts.size() == 1 ? "all of it" : period_text(time));
  }
  if (parts.size() > kMostListed) {
    text +=
        fmt::format("{:9}and {} more parts, which --json lists\n", "", parts.size() - kMostListed);
  }
  return text;
}

void add_fields(Json& json, const Extent& extent) {
  json.key("parts").open('[');
  for (const auto& [time, held] : extent.parts()) {
    json.open('{').field("begin_ns", time.begin_ns).field("end_ns", time.end_ns);
    json.field("held", kHeldNames[index_of(held)]).close('}');
  }
  json.close(']');
}

}  // namespace contprof
