// These are the dump file's structures. docs/format.md is the specification.
#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "dump/events.h"

namespace contprof::frd {

inline constexpr std::uint32_t kFormatVersion = 1;
inline constexpr std::int64_t kTimeUnitNs = 16;
inline constexpr std::int64_t kLatestTime = std::int64_t{1} << 58;  // in those units: year 2116
// Limits, which bound a reader's memory.
inline constexpr std::size_t kMaxFrameBytes = std::size_t{16} << 20;
inline constexpr std::size_t kMaxBlockEvents = 16384;
inline constexpr std::size_t kMaxStackDepth = 1024;
inline constexpr std::size_t kMaxTableEntries = 65536;
inline constexpr std::size_t kMaxTextBytes = 32768;
inline constexpr std::size_t kMaxBlocks = 262144;

// The input is not what this version can read.
struct FormatError : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct NewerFormat : FormatError {
  using FormatError::FormatError;
};

enum Column : std::uint8_t { kKind, kTid, kFlags, kEnd, kDuration, kNumber, kArgs, kStack };
inline constexpr std::array<std::string_view, 8> kColumnNames{
    "kind", "tid", "flags", "end", "duration", "number", "args", "stack"};

// Up to kMaxBlockEvents events of one section, with all that they refer to.
struct Block {
  struct Kind {
    std::string category;
    std::string name;
  };
  struct Node {
    std::uint32_t parent;    // 0, or 1 + the index of an earlier node
    std::uint32_t function;  // these two index `strings`
    std::uint32_t file;
    std::uint32_t line;
  };

  Section section = Section::kOpen;
  bool is_provisional = false;  // open work in a stream file, which the next such block replaces
  std::int64_t base = 0;        // what the first `end` is relative to, in time units
  std::vector<Kind> kinds;
  std::vector<std::string> args;  // as in Event
  std::vector<std::string> strings;
  std::vector<Node> nodes;
  std::array<std::vector<std::uint64_t>, kColumnNames.size()> columns;

  std::size_t size() const { return columns[kKind].size(); }
};

struct IndexEntry {
  std::uint64_t offset = 0;
  std::string lane;
  std::uint64_t count = 0;
  std::int64_t begin_ns = 0;
  std::int64_t end_ns = 0;
};

// What a stream file or a saved cut holds. A stream file has one after each round, with what is
// new since the one before.
struct Checkpoint {
  // A time for which a lane is complete, given this file and the `files` - 1 before it.
  struct Stretch {
    std::string lane;
    Period time;
    std::uint64_t files = 1;
  };

  std::string stream;  // these three are as in a stream file's name
  std::uint64_t number = 0;
  std::string lane;
  Period time;
  std::vector<Stretch> whole;
  std::map<std::string, std::uint64_t> lost;
  std::map<std::string, std::string> sources;
  std::map<std::uint32_t, std::string> threads;

  void add(const Checkpoint& later);
};

struct Footer {
  CoverageInfo coverage;
  std::vector<IndexEntry> index;
  std::optional<Checkpoint> checkpoint{};
  std::map<std::string, std::uint64_t> attachments{};  // name -> offset
};

// These give msgpack.
std::string encode_header(const RecordingInfo& info);
std::string encode(const Block& block);
std::string encode(const Checkpoint& checkpoint);
std::string encode(const Footer& footer);
std::string encode_attachment(std::string_view name, std::string_view content);

// These read msgpack, and throw FormatError. A decoded block's indices are all in range.
RecordingInfo decode_header(std::string_view bytes);
std::string decode_attachment(std::string_view bytes);
// These return false if the value is of another type.
bool decode(std::string_view bytes, Block& block);
bool decode(std::string_view bytes, Checkpoint& checkpoint);
bool decode(std::string_view bytes, Footer& footer);

struct BlockOutline {
  IndexEntry entry;  // without the offset
  bool is_provisional = false;
};

// Decodes only a block's times. Nothing if the value is no block. Throws FormatError.
std::optional<BlockOutline> decode_outline(std::string_view bytes);

}  // namespace contprof::frd
