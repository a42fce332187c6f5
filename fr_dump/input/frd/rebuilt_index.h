// The index of a file without a footer: one that is still being written, or was cut short.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "dump/frd/format.h"
#include "dump/frd/frames.h"

namespace contprof::frd {

struct RebuiltIndex {
  std::vector<IndexEntry> entries;
  std::optional<Checkpoint> checkpoint;
  std::uint64_t readable = 0;  // bytes before the first damage
};

// Reads the frames of `file` from `offset` on.
RebuiltIndex rebuilt_index(int file, const FrameReader& frames, std::uint64_t offset);

struct BlockOutline {
  IndexEntry entry;  // without the offset
  bool is_provisional = false;
};

// Decodes only a block's times. Nothing if the value is no block. Throws FormatError.
std::optional<BlockOutline> decode_outline(std::string_view bytes);

}  // namespace contprof::frd
