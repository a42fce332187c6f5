#include "fr_dump/input/frd/reader.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "fr_dump/input/frd/merged.h"
#include "recorder/ring/record.h"

namespace contprof::frd {
namespace {

// The index of a file without a footer: one that is still being written, or was cut short.
struct RebuiltIndex {
  std::vector<IndexEntry> entries;
  std::optional<Checkpoint> checkpoint;
  std::uint64_t readable = 0;  // bytes before the first damage
};

RebuiltIndex index_from_frames(const FrameReader& frames, std::uint64_t offset) {
  RebuiltIndex index{{}, std::nullopt, offset};
  std::optional<IndexEntry> open_work;
  try {
    for (; offset < frames.size() && index.entries.size() < kMaxBlocks; index.readable = offset) {
      const std::string content = frames.read(offset);
      if (content.empty()) continue;
      if (std::optional<BlockOutline> block = decode_outline(content)) {
        block->entry.offset = index.readable;
        if (block->entry.lane == kSectionNames[index_of(Section::kOpen)]) open_work.reset();
        block->is_provisional ? static_cast<void>(open_work = block->entry)
                              : index.entries.push_back(block->entry);
      } else if (Checkpoint news; decode(content, news)) {
        index.checkpoint ? index.checkpoint->add(news) : static_cast<void>(index.checkpoint = news);
      }
    }
  } catch (const FormatError&) {  // NOLINT(bugprone-empty-catch): `readable` says where
  }
  if (open_work) index.entries.push_back(*open_work);
  if (index.checkpoint) {
    // Its last round may be there in part.
    for (const IndexEntry& entry : index.entries) {
      index.checkpoint->time.end_ns = std::max(index.checkpoint->time.end_ns, entry.end_ns);
    }
  }
  return index;
}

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

// Analyses keep something of each GPU event in memory. Real ones take several bytes of the
// file each, while a crafted file could hold a hundred in one.
void spend_on_gpu_events(const Block& block, std::uint64_t& allowance) {
  std::vector<bool> is_gpu;
  for (const Block::Kind& kind : block.kinds) {
    const Category category = category_named(kind.category).value_or(Category::kOp);
    is_gpu.push_back(category == Category::kCudaCall || is_on_device(category));
  }
  const auto events = static_cast<std::uint64_t>(
      std::ranges::count_if(block.columns[kKind], [&](auto kind) { return is_gpu[kind]; }));
  if (events > allowance) throw FormatError("it holds more GPU events than its size allows");
  allowance -= events;
}

template <typename Read>
auto read_file(const std::string& path, Read read) {
  FileDescriptor file(open(file_of(path).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) throw_errno("cannot read " + path);
  if (!S_ISREG(status.st_mode)) {
    throw std::runtime_error("cannot read " + path + ": it is not a regular file; save it to one");
  }
  try {
    const FilePart part = part_for(path, file.get());
    return read(std::move(file), part);
  } catch (const NewerFormat& error) {
    refuse_if_merged(path);
    throw std::runtime_error("cannot read " + path + ": " + error.what());
  } catch (const FormatError& error) {
    throw std::runtime_error(path + " is not a contprof dump (" + error.what() +
                             "); give a .frd file as contprof wrote it");
  }
}

// A stream's newest files never have a footer, and one cut opens them half a dozen times.
RebuiltIndex rebuilt_index(int file, const FrameReader& frames, std::uint64_t offset) {
  using Key = std::pair<FileIdentity, std::uint64_t>;
  constexpr std::size_t kMostRemembered = 32;
  thread_local std::deque<std::pair<Key, RebuiltIndex>> remembered;
  const Key key{FileIdentity::of(file), frames.size()};
  for (const auto& [known, index] : remembered) {
    if (known == key) return index;
  }
  RebuiltIndex index = index_from_frames(frames, offset);
  if (index.checkpoint && !index.checkpoint->stream.empty()) {
    if (remembered.size() == kMostRemembered) remembered.pop_front();
    remembered.emplace_back(key, index);
  }
  return index;
}

}  // namespace

std::unique_ptr<Reader> open_dump(const std::string& path, std::uint64_t limit) {
  return read_file(path, [limit](FileDescriptor file, FilePart part) {
    return std::make_unique<Reader>(std::move(file),
                                    FilePart{part.offset, std::min(part.bytes, limit)});
  });
}

RecordingInfo read_header(const std::string& path) {
  return read_file(path, [](const FileDescriptor& file, FilePart part) {
    std::uint64_t offset = 0;
    return decode_header(FrameReader(file.get(), part).read(offset));
  });
}

Reader::Reader(FileDescriptor file, FilePart part)
    : file_(std::move(file)), frames_(file_.get(), part) {
  if (frames_.size() == 0) throw FormatError("it is empty");
  std::uint64_t offset = 0;
  info_ = decode_header(frames_.read(offset));
  if (!read_footer()) rebuild_index(offset);
  if (checkpoint_) take_from_checkpoint();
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
  checkpoint_ = std::move(footer.checkpoint);
  attachments_ = std::move(footer.attachments);
  return true;
}

std::map<std::string, std::string> Reader::attachments() const {
  constexpr std::size_t kMostAttachments = 16;  // each can take 16 MiB
  std::map<std::string, std::string> contents;
  for (auto [name, offset] : attachments_) {
    if (contents.size() == kMostAttachments) break;
    try {
      contents.emplace(name, decode_attachment(frames_.read(offset)));
    } catch (const FormatError&) {  // NOLINT(bugprone-empty-catch)
    }
  }
  return contents;
}

std::uint64_t Reader::events_in(Period time) const {
  std::uint64_t events = 0;
  for (const IndexEntry& entry : index_) {
    if (time.meets({entry.begin_ns, entry.end_ns})) events += entry.count;
  }
  return events;
}

void Reader::rebuild_index(std::uint64_t offset) {
  auto [entries, checkpoint, readable] = rebuilt_index(file_.get(), frames_, offset);
  index_ = std::move(entries);
  checkpoint_ = std::move(checkpoint);
  // It is still being written, or its writer was killed.
  if (checkpoint_ && readable == frames_.size()) return;
  warnings_.push_back("the file is cut short or damaged; only its first " +
                      std::to_string(readable) +
                      " bytes are used, so it may hold less than it says");
}

void Reader::take_from_checkpoint() {
  if (checkpoint_->stream.empty()) return;
  info_.end_ns = info_.trigger.time_ns = checkpoint_->time.end_ns;
  for (const auto& [name, count] : checkpoint_->lost) info_.coverage.lost[name] = count;
  for (const auto& [name, status] : checkpoint_->sources) info_.sources[name] = status;
  for (const auto& [tid, name] : std::exchange(checkpoint_->threads, {})) info_.threads[tid] = name;
  std::stable_partition(index_.begin(), index_.end(), [](const IndexEntry& entry) {
    return entry.lane == kSectionNames[index_of(Section::kOpen)];
  });
}

template <typename Enter, typename Visit>
void Reader::read_block(const IndexEntry& entry, Damage& damage, Enter enter, Visit visit) const {
  std::uint64_t delivered = 0;
  try {
    std::uint64_t offset = entry.offset;
    Block block;
    // Frames that could overlap would let a small file be read over and over.
    const IndexEntry& next = &entry != &index_.back() ? (&entry)[1] : entry;
    const std::uint64_t limit = next.offset > offset ? next.offset : frames_.size();
    if (!decode(frames_.read(offset, limit), block)) throw FormatError("not a block");
    damage.gpu_allowance += 2 * (offset - entry.offset);
    spend_on_gpu_events(block, damage.gpu_allowance);
    enter(block.section);
    damage.unknown += for_each_event(block, [&](Event& event) {
      if (event.start_ns < info_.begin_ns) throw FormatError("the index is wrong");
      // It was not written again because it stayed open.
      if (block.is_provisional) event.end_ns = std::max(event.end_ns, info_.end_ns);
      visit(event);
      ++delivered;
    });
  } catch (const FormatError&) {
    damage.damaged += entry.count - std::min(delivered, entry.count);
  }
}

void Reader::read(EventSink& sink) {
  warnings_.resize(warnings_on_opening_);
  sink.begin(info_);
  std::optional<Section> section;
  const auto enter = [&](Section next) {
    if (section != next) sink.section(section.emplace(next));
  };
  Damage damage;
  for (const IndexEntry& entry : index_) {
    const auto is_unwanted = [&](Lane lane) {
      return entry.lane == name_of(lane) &&
             !sink.wants(section_of(lane), entry.begin_ns, entry.end_ns);
    };
    if (std::ranges::any_of(kLanes, is_unwanted)) continue;
    read_block(entry, damage, enter, [&sink](const Event& event) { sink.event(event); });
  }
  // A read that skips a damaged block must not take back what an earlier one found.
  worst_ = {std::max(worst_.damaged, damage.damaged), std::max(worst_.unknown, damage.unknown)};
  worst_.report(info_.coverage, warnings_);
  sink.end(info_);
}

void Reader::read_part(Section section, Period time, const Visitor& visit, Damage& damage,
                       const EventSink& sink) const {
  for (const IndexEntry& entry : index_) {
    const std::int64_t end_ns = section == Section::kOpen ? info_.end_ns : entry.end_ns;
    if (!time.meets({entry.begin_ns, end_ns})) continue;
    if (section == Section::kDetail && !sink.wants(section, entry.begin_ns, end_ns)) continue;
    if (entry.lane == kSectionNames[index_of(section)]) {
      read_block(
          entry, damage, [](Section) {}, visit);
    } else if (section == Section::kDetail && std::ranges::count(kSectionNames, entry.lane) == 0) {
      damage.damaged += entry.count;
    }
  }
}

void Damage::report(CoverageInfo& coverage, std::vector<std::string>& warnings) const {
  if (damaged != 0) {
    coverage.lost["damaged_in_file"] = damaged;
    warnings.push_back("the file is damaged; " + std::to_string(damaged) + " events are missing");
  }
  if (unknown != 0) {
    coverage.lost["unknown_category"] = unknown;
    warnings.push_back(std::to_string(unknown) +
                       " events are of kinds that this version does not know; upgrade contprof");
  }
}

std::string read_attachment(const std::string& path, const std::string& name) {
  const std::unique_ptr<Reader> reader = open_dump(path);
  std::map<std::string, std::string> attachments = reader->attachments();
  if (const auto found = attachments.find(name); found != attachments.end()) {
    return std::move(found->second);
  }
  if (!reader->warnings().empty() || reader->has_attachment(name)) {
    throw std::runtime_error(path + " is cut short or damaged, so '" + name + "' cannot be read");
  }
  std::string names;
  for (const auto& [other, content] : attachments) names += (names.empty() ? "" : ", ") + other;
  throw std::runtime_error(path + " has no attachment '" + name + "'; it has " +
                           (names.empty() ? "none" : names));
}

}  // namespace contprof::frd
