#include "dump/frd/reader.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <optional>

#include "recorder/ring/record.h"

namespace contprof::frd {
namespace {

std::optional<Category> category_named(std::string_view name) {
  for (std::size_t i = 0; i < kCategories.size(); ++i) {
    if (kCategories[i].name == name) return static_cast<Category>(i);
  }
  return std::nullopt;
}

// Returns how many events had a category that this version does not know.
template <typename Visit>
std::uint64_t for_each_event(const Block& block, Visit visit) {
  std::vector<std::optional<Category>> categories;
  for (const Block::Kind& kind : block.kinds) categories.push_back(category_named(kind.category));
  const auto& columns = block.columns;
  std::uint64_t unknown = 0;
  auto end = static_cast<std::uint64_t>(block.base);
  std::vector<Frame> stack;
  Event event;
  for (std::size_t i = 0; i < block.size(); ++i) {
    end += unzigzag(columns[kEnd][i]);
    event.number += unzigzag(columns[kNumber][i]);
    if (end > kLatestTime || columns[kDuration][i] > end) {
      throw FormatError("an event has an impossible time");
    }
    const std::optional<Category> category = categories[columns[kKind][i]];
    if (!category) {
      ++unknown;
      continue;
    }
    stack.clear();
    for (std::uint64_t at = columns[kStack][i]; at != 0; at = block.nodes[at - 1].parent) {
      const Block::Node& node = block.nodes[at - 1];
      stack.push_back({block.strings[node.function], block.strings[node.file], node.line});
    }
    std::reverse(stack.begin(), stack.end());
    event.category = *category;
    event.flags = static_cast<Flags>(columns[kFlags][i]);
    event.tid = static_cast<std::uint32_t>(columns[kTid][i]);
    event.start_ns = static_cast<std::int64_t>(end - columns[kDuration][i]) * kTimeUnitNs;
    event.end_ns = static_cast<std::int64_t>(end) * kTimeUnitNs;
    event.name = block.kinds[columns[kKind][i]].name;
    event.args = columns[kArgs][i] != 0 ? block.args[columns[kArgs][i] - 1] : std::string_view();
    event.stack = stack;
    visit(event);
  }
  return unknown;
}

template <typename Read>
auto read_file(const std::string& path, Read read) {
  FileDescriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) throw_errno("cannot read " + path);
  if (!S_ISREG(status.st_mode)) {
    throw std::runtime_error("cannot read " + path + ": it is not a regular file; save it to one");
  }
  try {
    return read(std::move(file));
  } catch (const NewerFormat& error) {
    throw std::runtime_error("cannot read " + path + ": " + error.what());
  } catch (const FormatError& error) {
    throw std::runtime_error(path + " is not a contprof dump (" + error.what() +
                             "); give a .frd file as contprof wrote it");
  }
}

}  // namespace

std::unique_ptr<Reader> open_dump(const std::string& path) {
  return read_file(path,
                   [](FileDescriptor file) { return std::make_unique<Reader>(std::move(file)); });
}

RecordingInfo read_header(const std::string& path) {
  return read_file(path, [](const FileDescriptor& file) {
    std::uint64_t offset = 0;
    return decode_header(FrameReader(file.get()).read(offset));
  });
}

Reader::Reader(FileDescriptor file) : file_(std::move(file)), frames_(file_.get()) {
  if (frames_.size() == 0) throw FormatError("it is empty");
  std::uint64_t offset = 0;
  info_ = decode_header(frames_.read(offset));
  if (!read_footer()) rebuild_index(offset);
  warnings_on_opening_ = warnings_.size();
  info_.begin_ns = std::min(info_.end_ns, info_.trigger.time_ns);
  for (const IndexEntry& entry : index_) {
    info_.begin_ns = std::clamp<std::int64_t>(entry.begin_ns, 0, info_.begin_ns);
  }
}

bool Reader::read_footer() {
  std::optional<std::uint64_t> offset = frames_.footer_offset();
  Footer footer;
  try {
    if (!offset || !decode(frames_.read(*offset), footer)) return false;
  } catch (const FormatError&) {
    return false;
  }
  const auto goes_back = [](const auto& a, const auto& b) { return a.offset >= b.offset; };
  if (std::adjacent_find(footer.index.begin(), footer.index.end(), goes_back) !=
      footer.index.end()) {
    return false;
  }
  info_.coverage = std::move(footer.coverage);
  index_ = std::move(footer.index);
  return true;
}

void Reader::rebuild_index(std::uint64_t offset) {
  std::uint64_t readable = offset;
  try {
    for (Block block; offset < frames_.size(); readable = offset) {
      const std::string content = frames_.read(offset);
      if (content.empty() || !decode(content, block)) continue;
      IndexEntry entry{readable, {}, block.size(), info_.end_ns, 0};
      for_each_event(block, [&entry](const Event& event) {
        entry.begin_ns = std::min(entry.begin_ns, event.start_ns);
      });
      index_.push_back(entry);
    }
  } catch (const FormatError&) {  // NOLINT(bugprone-empty-catch): `readable` says where
  }
  warnings_.push_back("the file is cut short or damaged; only its first " +
                      std::to_string(readable) +
                      " bytes are used, so it may hold less than it says");
}

void Reader::read(EventSink& sink) {
  warnings_.resize(warnings_on_opening_);
  sink.begin(info_);
  std::optional<Section> section;
  std::uint64_t damaged = 0;
  std::uint64_t unknown = 0;
  Block block;
  for (const IndexEntry& entry : index_) {
    std::uint64_t delivered = 0;
    try {
      std::uint64_t offset = entry.offset;
      if (!decode(frames_.read(offset), block)) throw FormatError("not a block");
      if (section != block.section) sink.section(section.emplace(block.section));
      unknown += for_each_event(block, [&](const Event& event) {
        if (event.start_ns < info_.begin_ns) throw FormatError("the index is wrong");
        sink.event(event);
        ++delivered;
      });
    } catch (const FormatError&) {
      damaged += entry.count - std::min(delivered, entry.count);
    }
  }
  if (damaged != 0) {
    info_.coverage.lost["damaged_in_file"] = damaged;
    warnings_.push_back("the file is damaged; " + std::to_string(damaged) + " events are missing");
  }
  if (unknown != 0) {
    info_.coverage.lost["unknown_category"] = unknown;
    warnings_.push_back(std::to_string(unknown) +
                        " events are of kinds that this version does not know; upgrade contprof");
  }
  sink.end(info_);
}

}  // namespace contprof::frd
