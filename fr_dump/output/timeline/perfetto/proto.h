// These are the numbers of the fields that we write of Perfetto's messages, which are in its
// repository under protos/perfetto/trace/.
#pragma once

#include <cstdint>

namespace contprof::timeline::perfetto {

using Field = std::uint32_t;

namespace trace {
inline constexpr Field kPacket = 1;
}
namespace packet {
inline constexpr Field kChromeEvents = 5, kClockSnapshot = 6, kTimestamp = 8, kSequenceId = 10,
                       kTrackEvent = 11, kInternedData = 12, kSequenceFlags = 13,
                       kCompressedPackets = 50, kDefaults = 59, kTrackDescriptor = 60;
inline constexpr std::uint32_t kClearsState = 1, kNeedsState = 2;
}  // namespace packet
namespace defaults {
inline constexpr Field kTimestampClockId = 58;
}
namespace snapshot {
inline constexpr Field kClock = 1, kClockId = 1, kTimestamp = 2, kIsIncremental = 3;
inline constexpr std::uint32_t kRealTime = 1, kBootTime = 6, kOwnClock = 64;
}  // namespace snapshot
namespace chrome_events {
inline constexpr Field kMetadata = 2, kName = 1, kString = 2;
}
namespace interned {
inline constexpr Field kCategories = 1, kNames = 2, kArgNames = 3, kArgTexts = 29;
inline constexpr Field kId = 1, kText = 2;
}  // namespace interned
namespace track {
inline constexpr Field kUuid = 1, kName = 2, kProcess = 3, kThread = 4, kParent = 5, kCounter = 8,
                       kRank = 12, kProcessOrdering = 19, kThreadOrdering = 20;
inline constexpr std::uint32_t kByRank = 1;
// Of both a process and a thread.
inline constexpr Field kPid = 1, kSortIndex = 3;
inline constexpr Field kTid = 2, kThreadName = 5, kProcessName = 6, kProcessLabels = 8;
}  // namespace track
namespace event {
inline constexpr Field kCategoryId = 3, kArg = 4, kType = 9, kNameId = 10, kTrack = 11,
                       kWholeValue = 30, kRealValue = 44, kFlowId = 47, kEndingFlowId = 48;
inline constexpr std::uint32_t kBegin = 1, kEnd = 2, kInstant = 3, kCounter = 4;
}  // namespace event
namespace arg {
inline constexpr Field kNameId = 1, kBool = 2, kUnsigned = 3, kInt = 4, kDouble = 5, kEntry = 11,
                       kItem = 12, kTextId = 17;
}

}  // namespace contprof::timeline::perfetto
