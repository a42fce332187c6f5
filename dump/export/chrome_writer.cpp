#include "dump/export/chrome_writer.h"

namespace contprof {

void ChromeWriter::begin(std::int64_t base_ns) {
  base_ns_ = base_ns;
  json_.open('{').key("traceEvents").open('[');  // older viewers need this key first
}

Json& ChromeWriter::end_events(const std::optional<RankInfo>& place) {
  // HolisticTraceAnalysis takes the first "rank" that a space follows, as none does elsewhere.
  json_.close(']').key("distributedInfo");
  json_.raw(place ? "\n{\"rank\": " + std::to_string(place->rank) +
                        ", \"world_size\": " + std::to_string(place->world_size) + "}"
                  : "{}");
  return json_.field("baseTimeNanoseconds", base_ns_);
}

void ChromeWriter::finish() {
  json_.close('}');
  output_.write(buffer_ + "\n");
}

Json& ChromeWriter::point(std::string_view phase, std::string_view category, std::string_view name,
                          ChromeTrack track, std::int64_t ns) {
  json_.open_line('{').field("ph", phase);
  if (!category.empty()) json_.field("cat", category);
  json_.field("name", name).field("pid", track.pid).field("tid", track.tid);
  return json_.key("ts").microseconds(static_cast<std::uint64_t>(ns + shift_ns_ - base_ns_));
}

Json& ChromeWriter::slice(std::string_view category, std::string_view name, ChromeTrack track,
                          std::int64_t start_ns, std::int64_t end_ns) {
  const auto duration = static_cast<std::uint64_t>(end_ns - start_ns);
  return point("X", category, name, track, start_ns).key("dur").microseconds(duration);
}

void ChromeWriter::done() {
  constexpr std::size_t kFlushAt = std::size_t{256} << 10;
  json_.close('}');
  if (buffer_.size() < kFlushAt) return;
  output_.write(buffer_);
  buffer_.clear();
}

}  // namespace contprof
