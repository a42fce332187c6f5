#include "fr_dump/input/frd/rebuilt_index.h"

#include <algorithm>
#include <deque>

namespace contprof::frd {
namespace {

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

}  // namespace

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

}  // namespace contprof::frd
