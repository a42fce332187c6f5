#include "fr_dump/output/timeline/chrome_heads.h"

#include "dump/json.h"

namespace contprof {

std::string_view ChromeHeads::of(char phase, std::string_view category, std::string_view name,
                                 TraceTrack track) {
  constexpr std::size_t kLongestKept = 2048;
  const std::size_t hash =
      std::hash<std::string_view>{}(name) + std::size_t{31} * track.tid + phase;
  Head& head = category.size() + name.size() <= kLongestKept ? recent_[hash % kKept] : long_one_;
  if (head.phase == phase && head.track.tid == track.tid && head.track.pid == track.pid &&
      head.name == name && head.category == category) {
    return head.text;
  }
  head.phase = phase;
  head.track = track;
  head.category = category;
  head.name = name;
  head.text.clear();
  Json json(head.text);
  json.open_line('{').field("ph", std::string_view(&phase, 1));
  if (!category.empty()) json.field("cat", category);
  json.field("name", name).field("pid", track.pid).field("tid", track.tid).key("ts");
  return head.text;
}

}  // namespace contprof
