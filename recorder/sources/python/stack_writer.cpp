#include "recorder/sources/python/stack_writer.h"

#include <algorithm>

namespace contprof {
namespace {

RecordFrame record_frame(const PythonFrame& frame, const Writer& writer) {
  return {writer.intern(Category::kSample, frame.code->function),
          writer.intern(Category::kSample, frame.code->file), frame.line};
}

// For the sampler's thread alone.
RecordFrame remembered_frame(const PythonFrame& frame, const Writer& writer) {
  const Code& code = *frame.code;
  if (code.function_id != 0 && code.file_id != 0) {
    return {{code.function_id, {}}, {code.file_id, {}}, frame.line};
  }
  const RecordFrame named = record_frame(frame, writer);
  code.function_id = named.function.id;
  code.file_id = named.file.id;
  return named;
}

}  // namespace

std::vector<RecordFrame> record_frames(const PythonStack& stack, const Writer& writer) {
  std::vector<RecordFrame> frames;
  frames.reserve(stack.frames.size());
  for (const PythonFrame& frame : stack.frames) frames.push_back(record_frame(frame, writer));
  return frames;
}

std::size_t StackWriter::add(Writer& writer, Record record, const PythonStack& stack) {
  constexpr std::size_t kUsualFrameBytes = 6;
  const std::size_t shared =
      std::mismatch(last_.begin(), last_.end(), stack.frames.begin(), stack.frames.end()).first -
      last_.begin();
  last_.resize(shared);
  last_named_.resize(shared);
  for (std::size_t i = shared; i < stack.frames.size(); ++i) {
    last_.push_back(stack.frames[i]);
    last_named_.push_back(remembered_frame(last_.back(), writer));
  }
  if (stack.cut) record.flags |= kStackCut;
  record.stack = last_named_;
  record.shared_frames = chunk_ != 0 ? shared : 0;
  record.shared_in_chunk = chunk_;
  chunk_ = writer.add(record);

  std::size_t bytes = kUsualRecordBytes;
  for (std::size_t i = chunk_ == record.shared_in_chunk ? shared : 0; i < last_.size(); ++i) {
    const RecordFrame& frame = last_named_[i];
    const bool is_spelled_out = frame.function.id == 0 || frame.file.id == 0;
    bytes += is_spelled_out ? max_encoded_size(frame) : kUsualFrameBytes;
  }
  return bytes;
}

}  // namespace contprof
