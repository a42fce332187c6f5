#include "fr_dump/input/frd/merged.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>

#include "dump/frd/msgpack_fields.h"
#include "fr_dump/model/wording.h"

template <>
struct contprof::Fields<contprof::frd::FilePart> {
  static void each(auto& value, auto&& field) {
    field("offset", value.offset);
    field("bytes", value.bytes);
  }
};

namespace contprof::frd {
namespace {

// Readers of single dumps refuse it by this, where they would take all events for one process's.
constexpr std::uint32_t kMergedVersion = 2;
constexpr std::size_t kMostMembers = 65536;

struct Members {
  std::size_t count = 0;  // 0 if it is not a merged file
  std::vector<FilePart> parts;
};

class OffsetOutput final : public Output {
 public:
  explicit OffsetOutput(Output& output) : output_(output) {}

  void write(std::string_view bytes) override {
    output_.write(bytes);
    offset += bytes.size();
  }

  std::uint64_t offset = 0;

 private:
  Output& output_;
};

template <typename T>
T field_of_frame(const std::string& content, std::string_view type, std::string_view key) {
  const msgpack::object_handle parsed = parse(content);
  const Value value(parsed.get());
  std::string own_type;
  std::uint32_t version = kMergedVersion;
  value.field("type", own_type);
  value.field("version", version);
  if (own_type != type || version != kMergedVersion) throw FormatError("it is of another type");
  T result{};
  value.field(key, result);
  return result;
}

std::vector<FilePart> listed_parts(const FrameReader& frames, std::uint64_t first) {
  std::optional<std::uint64_t> table = frames.footer_offset();
  if (!table) throw FormatError("it has no table");
  auto parts = field_of_frame<std::vector<FilePart>>(frames.read(*table), "members", "members");
  for (const FilePart& part : parts) {
    if (part.offset != first || part.bytes == 0 || part.bytes > frames.size() - first) {
      throw FormatError("its table is wrong");
    }
    first += part.bytes;
  }
  return parts;
}

// Each dump ends with its trailer.
std::vector<FilePart> walked_parts(const FrameReader& frames, std::uint64_t offset,
                                   std::size_t most) {
  std::vector<FilePart> parts;
  try {
    while (parts.size() < most) {
      const std::uint64_t start = offset;
      decode_header(frames.read(offset));
      parts.push_back({start, frames.size() - start});
      while (!frames.read(offset).empty()) {
      }
      parts.back().bytes = offset - start;
    }
  } catch (const FormatError&) {  // NOLINT(bugprone-empty-catch): the caller counts what is missing
  }
  return parts;
}

Members read_members(int file) {
  constexpr std::uint64_t kLongestFirstFrame = 512;
  const FrameReader frames(file);
  Members members;
  std::uint64_t offset = 0;
  try {
    const auto count =
        field_of_frame<std::size_t>(frames.read(offset, kLongestFirstFrame), "merged", "count");
    members.count = std::min(count, kMostMembers);
    members.parts = listed_parts(frames, offset);
  } catch (const FormatError&) {  // NOLINT(bugprone-empty-catch): not merged, or damaged
  }
  if (members.parts.size() != members.count) {
    members.parts = walked_parts(frames, offset, members.count);
  }
  return members;
}

// Each member is opened several times, and finding them in a damaged file reads all of it.
const Members& members_in(int file) {
  thread_local FileIdentity known;
  thread_local Members members;
  const FileIdentity identity = FileIdentity::of(file);
  if (std::exchange(known, identity) != identity) members = read_members(file);
  return members;
}

// A pipe must be neither waited for nor read.
FileDescriptor open_if_regular(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return FileDescriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

// From 1, or 0 if it names no member.
std::size_t member_number(const std::string& path) {
  const std::size_t sign = path.rfind('#');
  if (sign == std::string::npos || access(path.c_str(), F_OK) == 0) return 0;
  std::size_t number = 0;
  const char* end = path.data() + path.size();
  return std::from_chars(&path[sign + 1], end, number).ptr == end ? number : 0;
}

}  // namespace

void write_merged(Output& output, std::size_t count,
                  const std::function<void(std::size_t, Output&)>& write_dump) {
  if (count > kMostMembers) {
    throw std::runtime_error(fmt::format(
        "a merged file holds at most {} processes; choose some with --rank", kMostMembers));
  }
  OffsetOutput counted(output);
  Packer first;
  first.begin_map(4);
  first.field("type", "merged");
  first.field("format", "contprof");
  first.field("version", kMergedVersion);
  first.field("count", count);
  counted.write(compress_frame(first.take()));
  std::vector<FilePart> parts;
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint64_t start = counted.offset;
    write_dump(i, counted);
    parts.push_back({start, counted.offset - start});
  }
  Packer table;
  table.begin_map(2);
  table.field("type", "members");
  table.field("members", parts);
  output.write(compress_frame(table.take()) + trailer(counted.offset));
}

std::vector<std::string> members_of(const std::string& path, std::vector<std::string>& warnings) {
  const FileDescriptor file = open_if_regular(path);
  if (!file) return {path};
  const auto& [count, parts] = members_in(file.get());
  if (parts.empty()) return {path};
  if (parts.size() < count) {
    warnings.push_back(fmt::format("{} is cut short or damaged; it has {} of its {} processes",
                                   path, parts.size(), count));
  }
  std::vector<std::string> paths;
  for (std::size_t i = 1; i <= parts.size(); ++i) paths.push_back(fmt::format("{}#{}", path, i));
  return paths;
}

std::string file_of(const std::string& path) {
  return member_number(path) != 0 ? path.substr(0, path.rfind('#')) : path;
}

FilePart part_for(const std::string& path, int file) {
  const std::size_t number = member_number(path);
  if (number == 0) return {};
  const std::vector<FilePart>& parts = members_in(file).parts;
  if (number <= parts.size()) return parts[number - 1];
  throw std::runtime_error(
      parts.empty() ? "cannot read " + path + ": " + file_of(path) + " is not a merged dump"
                    : fmt::format("cannot read {}: the file has {} processes", path, parts.size()));
}

void refuse_if_merged(const std::string& path) {
  const FileDescriptor file = open_if_regular(path);
  const Members members = file ? members_in(file.get()) : Members();
  if (members.count == 0) return;
  if (members.parts.empty()) {
    throw std::runtime_error("cannot read " + path + ": it is cut short before its first process");
  }
  throw std::runtime_error(fmt::format("{} holds {} processes; name one, such as {}", path,
                                       members.count, shell_quoted(path + "#1")));
}

}  // namespace contprof::frd
