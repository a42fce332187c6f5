// A Record is an event on its way from the JSON to the event stream.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>

#include "fr_dump/model/spill/external_sorter.h"
#include "fr_dump/model/stack_table.h"
#include "recorder/event.h"

namespace contprof::chrome_trace {

// These bound the importer's memory and time.
// A fuzzer makes these small, to reach with a few events what otherwise takes millions.
struct Limits {
  std::size_t event_bytes = std::size_t{8} << 20;  // of JSON
  SortLimits sort{std::size_t{32} << 20};          // of each of the three sorts
  std::size_t open_bytes = std::size_t{32} << 20;  // of ranges that have begun and not ended
};

inline constexpr int kDeepestJson = 64;
inline constexpr std::size_t kMostTracks = 65536;
inline constexpr std::size_t kMostProcesses = 4096;
inline constexpr std::size_t kMostArgs = 1024;
inline constexpr std::size_t kLongestText = 16 << 10;  // a name, or all of an event's arguments
inline constexpr std::size_t kLongestLabel = 200;      // the name of a thread, process or group
inline constexpr std::int64_t kLatestNs = (std::int64_t{1} << 62) - 1;  // as in a dump

// Its text is a cause and a mend.
struct BadTrace : std::runtime_error {
  using std::runtime_error::runtime_error;
};

enum class Role : std::uint8_t {
  kWhole,
  kBegin,  // these two wait for each other
  kEnd,
  kInnermost,  // of the ranges that have its times
  kMemory,     // an allocation or a release; number: the bytes, negative for a release
};

struct Head {
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  std::uint64_t number = 0;
  std::uint64_t order = 0;  // in the file
  std::uint64_t pair = 0;   // what a kBegin shares with its kEnd
  std::uint32_t track = 0;
  std::uint32_t process = 0;  // known once the whole file has been read
  std::uint32_t tid = 0;      // likewise, but for a stream
  StackTable::Id stack = 0;
  Category category = Category::kImported;
  Flags flags = 0;
  Role role = Role::kWhole;
  std::uint8_t section = 0;
};

struct Record {
  Head head;
  std::string_view name;
  std::string_view args;

  std::size_t size() const { return sizeof head + sizeof(Sizes) + name.size() + args.size(); }
  void append_to(std::string& bytes) const {
    const Sizes sizes{static_cast<std::uint32_t>(name.size()),
                      static_cast<std::uint32_t>(args.size())};
    bytes.append(reinterpret_cast<const char*>(&head), sizeof head);
    bytes.append(reinterpret_cast<const char*>(&sizes), sizeof sizes);
    bytes.append(name).append(args);
  }
  // `bytes` are those of append_to(), and outlast the record.
  static Record at(const char* bytes) {
    Record record;
    Sizes sizes{};
    std::memcpy(&record.head, bytes, sizeof head);
    std::memcpy(&sizes, bytes + sizeof head, sizeof sizes);
    record.name = {bytes + sizeof head + sizeof sizes, sizes.name};
    record.args = {record.name.data() + sizes.name, sizes.args};

    return record;
  }

 private:
  struct Sizes {
    std::uint32_t name, args;
  };
};

using RecordVisitor = std::function<void(const Record&)>;

// These are the three orders in which records are sorted.
struct ByTimeOfEdge {
  auto operator()(const Record& edge) const {
    return std::pair(edge.head.start_ns, edge.head.order);
  }
};

// Of ranges with the same times, the first in the file is the outermost. A sample's state is
// inside its frames wherever it stands.
struct ByStart {
  auto operator()(const Record& record) const {
    const Head& head = record.head;
    return std::tuple(head.start_ns, -head.end_ns, head.role == Role::kInnermost, head.order);
  }
};

struct ByEnd {
  auto operator()(const Record& record) const {
    const Head& head = record.head;
    const auto order = static_cast<std::int64_t>(head.order);
    return std::tuple(std::int64_t{head.process} << 8 | head.section, head.end_ns, -head.start_ns,
                      head.start_ns == head.end_ns && !from_torch(head.category) ? order : -order);
  }
};

template <typename Order>
using Sorter = ExternalSorter<Record, Order>;

}  // namespace contprof::chrome_trace
