// A record is an event as it is encoded in a chunk. Integers are LEB128 varints; "signed" ones are
// zigzag.
//
//   plain op:  kFirstOpCode + name id, end - previous end, duration
//   other:     category, fields, name, signed end - previous end, duration, then for each bit
//              of `fields`: tid, flags, signed number - previous number, args, stack
//   text:      id << 1, or length << 1 | 1 and the bytes
//   stack:     frames kept from this thread's previous stack in the chunk, frames added,
//              then for each added: function, file, line
//
// "Previous" values start at 0 in each chunk. A record with no tid has that of the one before.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/clock.h"
#include "recorder/event.h"
#include "recorder/ring/name_table.h"
#include "recorder/ring/shared_bytes.h"

namespace contprof {

inline constexpr std::uint32_t kFirstOpCode = 32;
inline constexpr std::size_t kMaxPlainOpBytes = 24;
static_assert(kCategories.size() <= kFirstOpCode);

struct RecordFrame {
  Name function;  // both in Vocabulary::kCode
  Name file;
  std::uint32_t line = 0;
};

struct Record {
  Category category = Category::kSpan;
  Flags flags = 0;
  std::uint32_t tid = 0;
  Ticks start = 0;
  Ticks end = 0;
  std::uint64_t number = 0;
  Name name{};  // both in the category's vocabulary
  Name args{};
  std::span<const RecordFrame> stack{};  // outermost first
  // The first `shared_frames` equal those of this thread's last stack, which went into the
  // chunk with sequence `shared_in_chunk`. If that chunk is still current they are not repeated.
  std::size_t shared_frames = 0;
  std::uint64_t shared_in_chunk = 0;
};

// What a record is relative to.
struct RecordContext {
  Ticks end = 0;
  std::uint64_t number = 0;
  std::uint32_t tid = 0;
};

constexpr std::uint64_t zigzag(std::uint64_t difference) {
  return difference << 1 ^ (0 - (difference >> 63));
}
constexpr std::uint64_t unzigzag(std::uint64_t code) { return code >> 1 ^ (0 - (code & 1)); }

inline char* put_varint(char* out, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) out = store_shared(out, static_cast<char>(value | 0x80));
  return store_shared(out, static_cast<char>(value));
}

// The same bytes, and maybe one of scratch after them. Whether a time takes one byte or two
// is close to random, so this does not branch on it.
inline char* put_short_varint(char* out, std::uint64_t value) {
  if (value >= 0x4000) [[unlikely]] {
    return put_varint(out, value);
  }
  const unsigned more = value >= 0x80 ? 1 : 0;
  store_shared(out, static_cast<char>(value | more << 7));
  store_shared(out + 1, static_cast<char>(value >> 7));
  return out + 1 + more;
}

// Upper bounds. The first leaves out the frames.
std::size_t max_encoded_size(const Record& record);
std::size_t max_encoded_size(const RecordFrame& frame);

// Writes the record, without its first `kept_frames`. Returns the end of what it wrote.
char* encode(char* out, const Record& record, std::size_t kept_frames, RecordContext& context);

// Decodes a private copy of a chunk. It allocates nothing, and is safe on any bytes.
class RecordDecoder {
 public:
  explicit RecordDecoder(std::string_view bytes) : bytes_(bytes) {}

  // False at the end, or at damage. Names have either an id or text. The record's stack is
  // left empty: `shared_frames` says how many to keep, and next_frame() gives the others.
  bool next(Record& record);
  bool has_stack() const { return has_stack_; }
  bool next_frame(RecordFrame& frame);
  std::size_t bytes_left() const { return bytes_.size(); }

 private:
  std::uint64_t varint();
  Name name();
  void read_fields(std::uint64_t fields, Record& record);

  std::string_view bytes_;
  RecordContext context_;
  std::uint64_t frames_left_ = 0;
  bool has_stack_ = false;
  bool damaged_ = false;
};

}  // namespace contprof
