// A LaneWriter is one slot's end of one lane. It appends records to a chunk, and swaps the chunk
// when it is full.
#pragma once

#include <atomic>
#include <cstdint>

#include "recorder/ring/layout.h"
#include "recorder/ring/record.h"

namespace contprof {

class Ring;

class LaneWriter {
 public:
  LaneWriter(Ring& ring, Lane lane, std::uint32_t slot);

  // Returns a value for the next Record::shared_in_chunk of the same thread.
  std::uint64_t append(Record record);

  // The short way for an op. False if the op needs append().
  [[gnu::always_inline]] bool try_append_op(std::uint32_t tid, std::uint32_t name_id, Ticks end,
                                            Ticks length) {
    if (!has_short_way(tid, end)) [[unlikely]] {
      return false;
    }
    char* out = put_short_varint(next_, kFirstOpCode + name_id);
    out = put_short_varint(out, static_cast<std::uint64_t>(end - context_.end));
    out = put_short_varint(out, static_cast<std::uint64_t>(length));
    context_.end = end;
    commit(out, end);
    return true;
  }

  // The short way for a span writes what encode() would.
  [[gnu::always_inline]] bool try_append_span(std::uint32_t tid, std::uint32_t name_id, Ticks end,
                                              Ticks length) {
    if (!has_short_way(tid, end)) [[unlikely]] {
      return false;
    }
    const auto since_last = static_cast<std::uint64_t>(end - context_.end);
    char* out = store_shared(store_shared(next_, static_cast<char>(Category::kSpan)), '\0');
    out = put_varint(out, std::uint64_t{name_id} << 1);
    out = put_varint(out, since_last << 1);
    out = put_varint(out, static_cast<std::uint64_t>(length));
    context_.end = end;
    commit(out, end);
    return true;
  }

 private:
  std::size_t room() const { return static_cast<std::size_t>(limit_ - next_); }
  [[gnu::always_inline]] bool has_short_way(std::uint32_t tid, Ticks end) const {
    return room() >= kMaxPlainOpBytes && tid == context_.tid && end >= context_.end;
  }

  void commit(char* out, Ticks end) {
    next_ = out;
    if (end > latest_end_) latest_end_ = end;
    const auto bytes = static_cast<std::uint32_t>(next_ - begin_);
    chunk_->committed.store(ChunkHeader::pack(++events_, bytes), std::memory_order_release);
    written_.store(++ordinal_, std::memory_order_release);
  }

  void shorten_text(Record& record);
  void seal();
  bool claim();

  char* next_ = nullptr;
  char* limit_ = nullptr;
  char* begin_ = nullptr;
  ChunkHeader* chunk_ = nullptr;
  RecordContext context_;
  Ticks latest_end_ = 0;
  std::uint64_t ordinal_ = 0;
  std::uint32_t events_ = 0;
  std::atomic<std::uint64_t>& written_;

  std::uint64_t sequence_ = 0;
  Ticks claimed_at_ = 0;
  Ring& ring_;
  Lane lane_;
  std::uint32_t slot_;
};

}  // namespace contprof
