// A Writer writes an event stream as a dump, one block at a time, in about 1 MiB of memory.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/string_map.h"
#include "dump/events.h"
#include "dump/frd/format.h"
#include "dump/output.h"

namespace contprof::frd {

class Writer final : public EventSink {
 public:
  explicit Writer(Output& output);
  ~Writer() override;

  void begin(const RecordingInfo& info) override;
  void section(Section section) override;
  void event(const Event& event) override;
  void end(const RecordingInfo& info) override;

  // For stream files. These two first write the block in hand.
  void open_work(std::span<const Event> ranges);  // few enough for one block
  void checkpoint(const Checkpoint& news);
  bool is_between_blocks() const { return block_.size() == 0; }
  void put_in_footer(Checkpoint all) { footer_.checkpoint = std::move(all); }

 private:
  // What the block in hand has defined, and what its next event is relative to.
  struct BlockState {
    std::array<StringMap<std::uint32_t>, kCategories.size()> kinds;
    std::array<std::optional<std::pair<Category, std::uint32_t>>, 512> kind_hints;
    StringMap<std::uint32_t> args;
    StringMap<std::uint32_t> strings;
    std::map<std::array<std::uint32_t, 4>, std::uint32_t> nodes;
    std::size_t table_bytes = 0;
    std::int64_t end = 0;
    std::uint64_t number = 0;
    IndexEntry entry;
  };

  // event() inlines all that it calls, but for these four, which few events need.
  [[gnu::noinline]] std::uint32_t index_in(std::vector<std::string>& table,
                                           StringMap<std::uint32_t>& known, std::string_view text);
  [[gnu::noinline]] std::uint32_t define_stack(std::span<const Frame> stack);
  [[gnu::noinline]] std::uint32_t define_kind(const Event& event);
  [[gnu::noinline]] void write_block();
  void add(const Event& event);
  std::uint32_t kind_of(const Event& event);
  void clear_block();
  void write_frame(std::string_view content);

  Output& output_;
  std::uint64_t offset_ = 0;
  Block block_;
  BlockState state_;
  Footer footer_;
};

// Writes a dump that appears at `path` only once it is complete, and makes its folder.
// `observer` gets the events too. Throws std::system_error.
void save_dump(EventSource& source, const std::string& path, mode_t mode,
               EventSink* observer = nullptr);

}  // namespace contprof::frd
