// A RecordFile keeps runs of records in a scratch file, in blocks that a reader can skip by time.
#pragma once

#include <cstring>
#include <functional>
#include <memory>

#include "dump/period.h"
#include "fr_dump/model/spill/scratch_file.h"

namespace contprof {

// A record is trivially copyable. One that refers to text also has size(), append_to() and at(),
// which store it with its text. Files of those are compressed.
template <typename T>
concept HasText = requires(const T& record, std::string& bytes) {
  record.append_to(bytes);
};

// A Run is some of a file's blocks, which follow each other.
struct Run {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

class BlockFile {
 public:
  using Wants = std::function<bool(Period)>;

  explicit BlockFile(bool compresses) : compresses_(compresses) {}

  // The caller appends one record of this time to the result.
  std::string& block_for(Period time);
  // Ends a run, and begins the next.
  Run end_run();
  // Takes the first block that is wanted off the run. False if there is none.
  bool read(Run& run, const Wants& wants, std::string& block) const;

 private:
  struct Head {
    Period time;
    std::uint32_t bytes = 0;
    std::uint32_t stored_bytes = 0;
  };

  void write_block();

  bool compresses_;
  std::unique_ptr<ScratchFile> file_;
  Run written_;  // of the run in hand
  Period time_ = kNoTime;
  std::string block_;
  std::string stored_;
};

template <typename T>
class RecordFile {
 public:
  class Reader {
   public:
    Reader(const RecordFile& file, Run run, BlockFile::Wants wants = {})
        : blocks_(file.blocks_), left_(run), wants_(std::move(wants)) {}

    // Its text lasts until the next call. False at the end.
    bool next(T& record) {
      if (at_ == block_.size()) {
        if (!blocks_.read(left_, wants_, block_)) return false;
        at_ = 0;
      }
      if constexpr (HasText<T>) {
        record = T::at(block_.data() + at_);
        at_ += record.size();
      } else {
        std::memcpy(static_cast<void*>(&record), block_.data() + at_, sizeof record);
        at_ += sizeof record;
      }
      return true;
    }

   private:
    const BlockFile& blocks_;
    Run left_;
    BlockFile::Wants wants_;
    std::string block_;
    std::size_t at_ = 0;
  };

  void add(const T& record, Period time = {}) {
    std::string& block = blocks_.block_for(time);
    if constexpr (HasText<T>) {
      record.append_to(block);
    } else {
      block.append(reinterpret_cast<const char*>(&record), sizeof record);
    }
  }
  Run end_run() { return blocks_.end_run(); }

 private:
  static_assert(std::is_trivially_copyable_v<T>);

  BlockFile blocks_{HasText<T>};
};

}  // namespace contprof
