#include "dump/stream/file_name.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "dump/dump_folder.h"

namespace contprof {
namespace {

constexpr std::array<std::string_view, 2> kNameEndings{"overview.frd", "detail.frd"};

std::string_view take_last_field(std::string_view& text) {
  const std::size_t dash = text.rfind('-');
  const std::string_view field = text.substr(dash + 1);
  text = text.substr(0, dash);
  return field;
}

}  // namespace

std::string StreamFileName::spell(const std::string& host, std::uint32_t pid) const {
  return fmt::format("stream-{}-{}-{}-{}-{:06}{}-{}", safe_in_a_name(host), pid, id,
                     time_in_a_name(begin_ns), number, continues ? "c" : "",
                     kNameEndings[index_of(lane)]);
}

std::optional<StreamFileName> StreamFileName::parse(const std::string& name) {
  if (fnmatch("stream-*-[0-9]*-*-*Z-*-*.frd", name.c_str(), 0) != 0) return std::nullopt;
  std::string_view rest = name;
  const auto* ending = std::ranges::find(kNameEndings, take_last_field(rest));
  std::string_view number = take_last_field(rest);
  const std::optional<std::int64_t> begin_ns = read_time_in_a_name(take_last_field(rest));
  StreamFileName parsed{std::string(take_last_field(rest))};
  parsed.continues = number.ends_with('c');
  if (parsed.continues) number.remove_suffix(1);
  std::uint64_t id = 0;
  if (ending == kNameEndings.end() || !begin_ns || !read_digits(number, parsed.number) ||
      parsed.id.size() != 16 || !read_digits(parsed.id, id, 16)) {
    return std::nullopt;
  }
  parsed.begin_ns = *begin_ns;
  parsed.lane = static_cast<Lane>(ending - kNameEndings.begin());
  return parsed;
}

void for_each_stream_file(
    const std::string& folder,
    const std::function<void(const std::string& path, const StreamFileName&)>& visit) {
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder, error), end; file != end;
       file.increment(error)) {
    if (const auto name = StreamFileName::parse(file->path().filename())) {
      visit(file->path(), *name);
    }
  }
}

}  // namespace contprof
