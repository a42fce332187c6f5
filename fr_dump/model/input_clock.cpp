#include "fr_dump/model/input_clock.h"

#include <algorithm>

#include "fr_dump/input/cut.h"
#include "fr_dump/model/job_clock.h"

namespace contprof {

InputClock::InputClock(const std::vector<RecordingInfo>& headers) {
  // Only a crafted file is off by decades, and its sums must not overflow.
  constexpr std::int64_t kFarthest = std::int64_t{1} << 59;
  std::vector<const RecordingInfo*> all;
  for (const RecordingInfo& header : headers) all.push_back(&header);
  const JobClock clock(all);
  for (const RecordingInfo& header : headers) {
    const std::int64_t ns = std::clamp(clock.shift_of(header).ns, -kFarthest, kFarthest);
    if (ns != 0) shifts_[{header.host, header.pid}] = ns - ns % frd::kTimeUnitNs;
  }
}

std::int64_t InputClock::shift_of(const RecordingInfo& process) const {
  const auto found = shifts_.find({process.host, process.pid});
  return found != shifts_.end() ? found->second : 0;
}

std::int64_t InputClock::from_own(const RecordingInfo& process, std::int64_t ns) const {
  return ns + shift_of(process);
}

Period InputClock::from_own(const RecordingInfo& process, Period time) const {
  return {from_own(process, time.begin_ns), from_own(process, time.end_ns)};
}

std::int64_t InputClock::to_own(const RecordingInfo& process, std::int64_t ns) const {
  return ns - shift_of(process);
}

Period InputClock::to_own(const RecordingInfo& process, Period time) const {
  return {to_own(process, time.begin_ns), to_own(process, time.end_ns)};
}

Period InputClock::range_for(const RecordingInfo& process, Period range) const {
  for (std::int64_t* ns : {&range.begin_ns, &range.end_ns}) {
    if (*ns == kAllTime.begin_ns || *ns == kAllTime.end_ns) continue;
    *ns = std::clamp(to_own(process, *ns), kAllTime.begin_ns, kAllTime.end_ns);
  }
  return range;
}

}  // namespace contprof
