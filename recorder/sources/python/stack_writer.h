// A StackWriter leaves out of a record the frames that it shares with the one before. Readers keep
// one stack for each tid in a chunk, so all of one Writer's stacks with one tid must go through one
// of these.
#pragma once

#include <cstdint>
#include <vector>

#include "recorder/ring/writer.h"
#include "recorder/sources/python/interpreter_reader.h"

namespace contprof {

// They may refer to the stack's text.
std::vector<RecordFrame> record_frames(const PythonStack& stack, const Writer& writer);

class StackWriter {
 public:
  static constexpr std::size_t kUsualRecordBytes = 18;

  // Returns about how many bytes it took.
  std::size_t add(Writer& writer, Record record, const PythonStack& stack);

 private:
  std::vector<PythonFrame> last_;
  std::vector<RecordFrame> last_named_;
  std::uint64_t chunk_ = 0;
};

}  // namespace contprof
