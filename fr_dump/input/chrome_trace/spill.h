// Records in a temporary file that has no name, as compressed blocks.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "fr_dump/input/chrome_trace/record.h"
#include "fr_dump/model/spill/scratch_file.h"

namespace contprof::kineto {

class SpillFile {
 public:
  std::uint64_t size() const { return size_; }
  // The first call makes the file.
  void append(std::string_view bytes);
  void read(std::uint64_t offset, char* space, std::size_t size) const;

 private:
  std::optional<ScratchFile> file_;
  std::uint64_t size_ = 0;
};

// Some of a file's blocks, which follow each other.
struct Run {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

struct BlockHead {
  std::int64_t begin_ns = 0;
  std::int64_t end_ns = 0;
  std::uint32_t bytes = 0;
  std::uint32_t stored_bytes = 0;
};

// A file has one writer at a time.
class RunWriter {
 public:
  explicit RunWriter(SpillFile& file) : file_(file), begin_(file.size()) {}

  void add(const Record& record);
  // Ends a run, and begins the next.
  Run finish();

 private:
  void write_block();

  SpillFile& file_;
  std::uint64_t begin_;
  BlockHead head_;
  std::string block_;
  std::string stored_;
};

class RunReader {
 public:
  using Wants = std::function<bool(const BlockHead&)>;

  RunReader(const SpillFile& file, Run run, Wants wants = {})
      : file_(file), left_(run), wants_(std::move(wants)) {}

  // The record lasts until the next call. False at the end.
  bool next(Record& record);

 private:
  bool read_block();

  const SpillFile& file_;
  Run left_;
  Wants wants_;
  std::string block_;
  std::size_t at_ = 0;
};

}  // namespace contprof::kineto
