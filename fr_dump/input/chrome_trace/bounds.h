// What bounds the importer's memory and time. docs/importing.md lists these.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace contprof::kineto {

// A fuzzer makes these small, to reach with a few events what otherwise takes millions.
struct Limits {
  std::size_t event_bytes = std::size_t{8} << 20;  // of JSON
  std::size_t sort_bytes = std::size_t{32} << 20;  // of each of the three sorts
  std::size_t open_bytes = std::size_t{32} << 20;  // of ranges that have begun and not ended
  std::size_t runs_merged = 256;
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

}  // namespace contprof::kineto
