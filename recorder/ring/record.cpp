#include "recorder/ring/record.h"

namespace contprof {
namespace {

enum RecordField : std::uint8_t { kTid = 1, kFlags = 2, kNumber = 4, kArgs = 8, kStack = 16 };

constexpr std::size_t kMaxNamePrefix = 3;

std::size_t max_size(const Name& name) {
  return kMaxNamePrefix + (name.id != 0 ? 0 : name.text.size());
}

char* put_name(char* out, const Name& name) {
  if (name.id != 0) return put_varint(out, std::uint64_t{name.id} << 1);
  return store_shared(put_varint(out, name.text.size() << 1 | 1), name.text);
}

// Unsigned, so that damaged input wraps instead of overflowing.
std::uint64_t bits(Ticks ticks) { return static_cast<std::uint64_t>(ticks); }

}  // namespace

std::size_t max_encoded_size(const Record& record) {
  constexpr std::size_t kFixedFields = 48;
  return kFixedFields + max_size(record.name) + max_size(record.args);
}

std::size_t max_encoded_size(const RecordFrame& frame) {
  constexpr std::size_t kMaxLine = 5;
  return max_size(frame.function) + max_size(frame.file) + kMaxLine;
}

char* encode(char* out, const Record& record, std::size_t kept_frames, RecordContext& context) {
  const bool has_args = record.args.id != 0 || !record.args.text.empty();
  const unsigned fields = (record.tid != context.tid ? kTid : 0) |
                          (record.flags != 0 ? kFlags : 0) | (record.number != 0 ? kNumber : 0) |
                          (has_args ? kArgs : 0) | (record.stack.empty() ? 0 : kStack);
  out = put_varint(out, index_of(record.category));
  out = put_varint(out, fields);
  out = put_name(out, record.name);
  out = put_varint(out, zigzag(bits(record.end) - bits(context.end)));
  out = put_varint(out, bits(record.end) - bits(record.start));
  context.end = record.end;
  context.tid = record.tid;
  if ((fields & kTid) != 0) out = put_varint(out, record.tid);
  if ((fields & kFlags) != 0) out = put_varint(out, record.flags);
  if ((fields & kNumber) != 0) {
    out = put_varint(out, zigzag(record.number - context.number));
    context.number = record.number;
  }
  if ((fields & kArgs) != 0) out = put_name(out, record.args);
  if ((fields & kStack) != 0) {
    out = put_varint(put_varint(out, kept_frames), record.stack.size() - kept_frames);
    for (const RecordFrame& frame : record.stack.subspan(kept_frames)) {
      out = put_varint(put_name(put_name(out, frame.function), frame.file), frame.line);
    }
  }
  return out;
}

std::uint64_t RecordDecoder::varint() {
  // Whether a time takes one byte or two is close to random, so this does not branch on it.
  if (bytes_.size() >= 2) [[likely]] {
    const unsigned first = static_cast<unsigned char>(bytes_[0]);
    const unsigned more = first >> 7;
    const unsigned second = static_cast<unsigned char>(bytes_[1]) * more;
    if (second < 0x80) [[likely]] {
      bytes_.remove_prefix(1 + more);
      return (first & 0x7fU) | second << 7;
    }
  }
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes_.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes_.front());
    bytes_.remove_prefix(1);
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  damaged_ = true;
  return 0;
}

Name RecordDecoder::name() {
  const std::uint64_t code = varint();
  if (code % 2 == 0) return {static_cast<std::uint32_t>(code >> 1), {}};
  const std::string_view text = bytes_.substr(0, code >> 1);
  damaged_ |= text.size() != code >> 1;
  bytes_.remove_prefix(text.size());
  return {0, text};
}

[[gnu::flatten]] bool RecordDecoder::next(Record& record) {
  for (RecordFrame skipped; next_frame(skipped);) {
  }
  if (bytes_.empty() || damaged_) return false;
  // Field by field, since clearing all of it at once takes a quarter of the time of decoding.
  record.flags = 0;
  record.number = 0;
  record.name = record.args = {};
  record.stack = {};
  record.shared_frames = record.shared_in_chunk = 0;
  has_stack_ = false;
  const std::uint64_t code = varint();
  std::uint64_t fields = 0;
  std::uint64_t advance = 0;
  if (code >= kFirstOpCode) {
    record.category = Category::kOp;
    record.name.id = static_cast<std::uint32_t>(code - kFirstOpCode);
    advance = varint();
  } else {
    if (code >= kCategories.size()) return false;
    record.category = static_cast<Category>(code);
    fields = varint();
    record.name = name();
    advance = unzigzag(varint());
  }
  record.end = context_.end = static_cast<Ticks>(bits(context_.end) + advance);
  record.start = static_cast<Ticks>(bits(record.end) - varint());
  if (fields != 0) read_fields(fields, record);
  record.tid = context_.tid;
  return !damaged_;
}

void RecordDecoder::read_fields(std::uint64_t fields, Record& record) {
  if ((fields & kTid) != 0) context_.tid = static_cast<std::uint32_t>(varint());
  if ((fields & kFlags) != 0) record.flags = static_cast<Flags>(varint());
  if ((fields & kNumber) != 0) record.number = context_.number += unzigzag(varint());
  if ((fields & kArgs) != 0) record.args = name();
  if ((fields & kStack) != 0) {
    has_stack_ = true;
    record.shared_frames = varint();
    frames_left_ = varint();
  }
}

bool RecordDecoder::next_frame(RecordFrame& frame) {
  if (frames_left_ == 0 || damaged_) return false;
  --frames_left_;
  frame.function = name();
  frame.file = name();
  frame.line = static_cast<std::uint32_t>(varint());
  return !damaged_;
}

}  // namespace contprof
