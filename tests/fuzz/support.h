// A fuzzer's input is a byte that picks a mode, then pieces. A separator stands between them, as
// lengths would not survive a mutation that inserts or removes bytes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "dump/events.h"

namespace contprof::fuzz {

inline constexpr std::string_view kSeparator = "\n-8<-\n";

// For a dump, each piece is the content of a frame, so mutations get past the checksums.
enum DumpMode : std::uint8_t { kWholeFile, kNoTrailer, kIndexAsItIs, kIndexMended, kDumpModes };
// For a ring, each piece is an offset and the bytes that go there. The rest is zeros.
enum RingMode : std::uint8_t { kDead, kAlive, kRequested, kRingModes };
inline constexpr std::size_t kOffsetBytes = 3;

std::vector<std::string_view> pieces_of(std::string_view input);
std::string dump_of(EventSource& source);
// Makes both summaries and the Chrome trace, and checks that they are plain text. Returns the
// reader's warnings. Throws frd::FormatError if it refuses the file.
std::vector<std::string> show(std::string_view dump);
void require(bool condition, std::string_view what);
// The same for its whole time and its middle, as a stream's file is read.
void show_cuts(std::string_view dump);

}  // namespace contprof::fuzz
