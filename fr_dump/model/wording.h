// These put counts, times, threads and frames into words, the same way in every output.
#pragma once

#include "dump/recording_info.h"
#include "fr_dump/model/spill/text_store.h"
#include "recorder/event.h"

namespace contprof {

// "1 dump", "3 dumps".
std::string counted(std::size_t count, std::string_view noun);
// "a, b, c and 7 more".
std::string listed(std::span<const std::string> items, std::size_t most);
// "rank 2", "ranks 0, 1 and 3", "ranks 0-6, 8-15 and 900 more".
std::string ranks_text(std::vector<std::uint32_t> ranks);
// "12%" or "0.4%", and never "100%" for less.
std::string share_text(double share);

// "2026-03-04 03:12:30.250 UTC", which --since takes. It has more digits where it needs them.
std::string exact_time(std::int64_t ns);
// The same to the millisecond, for a pair of times.
std::string period_text(const Period& time);

std::string thread_name(const RecordingInfo& info, std::uint32_t tid);
// "forward (model.py:88)".
std::string frame_label(const Frame& frame);
// "read (libc.so.6)", or "libc.so.6+0x8f1d3".
std::string native_frame_label(const Frame& frame);

// KernelNames demangles kernels' names, which the recorder leaves as CUPTI gives them.
class KernelNames {
 public:
  // The name itself if it is not mangled. Valid until the next call.
  std::string_view readable(std::string_view name);

 private:
  TextCache<std::string> known_;
};

}  // namespace contprof
