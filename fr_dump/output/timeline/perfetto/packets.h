// Packets writes a trace's packets, compressed in batches. Text is interned, and each event's time
// is its distance from the one before.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "dump/output.h"
#include "fr_dump/model/spill/text_store.h"
#include "fr_dump/output/common/trace_events.h"
#include "fr_dump/output/timeline/perfetto/proto.h"

namespace contprof::timeline::perfetto {

enum class Table : std::uint8_t { kCategories, kNames, kArgNames, kArgTexts };

class Packets {
 public:
  // The trace's time is 0 at `base_ns` since the epoch.
  Packets(Output& output, std::int64_t base_ns);

  std::uint64_t intern(Table table, std::string_view text);
  // A packet that has no time, and this one field.
  void describe(Field field, std::string_view message);
  // `ns` never goes back.
  void event(std::int64_t ns, std::string_view track_event);
  void finish() { compress(); }

 private:
  void add_packet();
  void compress();

  Output& output_;
  std::string packet_;
  std::string batch_;
  std::int64_t now_ns_ = 0;
  std::array<TextCache<std::uint64_t>, 4> ids_;  // by Table
  std::array<std::uint64_t, 4> last_ids_{};
};

// Writes arguments as an event's debug annotations, with their names and texts interned.
class Annotations {
 public:
  explicit Annotations(Packets& packets) : packets_(packets) {}

  void append(std::string& track_event, const TraceArgs& args);

 private:
  std::string encode_recorded(const TraceArgs& args);

  Packets& packets_;
  TextCache<std::string> encoded_;
};

}  // namespace contprof::timeline::perfetto
