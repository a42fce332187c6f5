// These read chunks while they are written. A reader lists, copies, checks and then decodes them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "recorder/ring/layout.h"
#include "recorder/ring/record.h"

namespace contprof {

struct ListedChunk {
  std::uint64_t sequence;
  std::uint32_t index;
  std::uint32_t events;  // that had been written when the listing began
  std::uint32_t bytes;
  std::uint32_t slot;
  std::uint64_t first_ordinal;
  Ticks latest_end;
};

// By slot, how many events it has written to this lane.
std::vector<std::uint64_t> written_by_slot(const RingView& view, Lane lane);

// The chunks that hold the first `written` events of each slot, oldest first. If `from` is given,
// only those with events from that ordinal on.
std::vector<ListedChunk> list_chunks(const RingView& view, Lane lane,
                                     std::span<const std::uint64_t> written,
                                     std::span<const std::uint64_t> from = {});

// False if it has been overwritten since it was listed.
bool copy_chunk(const RingView& view, Lane lane, const ListedChunk& chunk, std::string& bytes);

// A copied chunk's events, with their names and whole stacks.
class ChunkEvents {
 public:
  ChunkEvents(const RingView& view, std::string_view bytes) : view_(view), decoder_(bytes) {}

  bool next();
  Record& record() { return record_; }
  const Record& record() const { return record_; }
  std::string_view name() const { return text(traits(record_.category).vocabulary, record_.name); }
  template <typename Clock>
  Event event(const Clock& clock) const {
    return {record_.category,
            record_.flags,
            record_.tid,
            clock.ns(record_.start),
            clock.ns(record_.end),
            record_.number,
            name(),
            text(traits(record_.category).vocabulary, record_.args),
            frames_};
  }

 private:
  std::string_view text(Vocabulary vocabulary, const Name& name) const {
    return name.id != 0 ? name_text(view_, vocabulary, name.id) : name.text;
  }

  const RingView& view_;
  RecordDecoder decoder_;
  Record record_;
  std::span<const Frame> frames_;
  std::unordered_map<std::uint32_t, std::vector<Frame>> last_stacks_;
};

}  // namespace contprof
