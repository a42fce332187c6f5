// A trace has no collectives as such. Gloo's is its range, such as "gloo:all_reduce". NCCL's runs
// from the start of such a range to the end of the kernel that was launched in it.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "dump/recording_info.h"
#include "fr_dump/input/chrome_trace/record.h"

namespace contprof::chrome_trace {

class CollectiveFinder {
 public:
  CollectiveFinder(const std::vector<RecordingInfo>& processes, RecordVisitor emit)
      : processes_(processes), emit_(std::move(emit)) {}

  // By start, the longer first. `track` stands for the thread.
  void add(const Record& record);
  void finish();

 private:
  using Launch = std::pair<std::uint32_t, std::uint64_t>;  // a process and a correlation id

  struct Facts {
    std::string group;
    std::string dtype;
    std::int64_t bytes = 0;
    std::int64_t sequence = 0;

    void complete_from(std::string_view args);
  };
  struct Call {
    Head head;
    std::string_view kind;
    std::string_view backend;
    Facts facts;
    bool is_complete = false;
    std::vector<Launch> launches;
  };
  struct Thread {
    Facts described;  // by the latest record_param_comms op
    std::int64_t described_until_ns = -1;
    std::uint64_t call = 0;
    std::int64_t in_call_until_ns = -1;
  };

  void add_range(const Record& range);
  void add_launch(const Head& launch);
  void add_kernel(const Record& kernel);
  Call& begin_call(const Record& record, std::string_view backend);
  void emit_oldest();

  const std::vector<RecordingInfo>& processes_;
  RecordVisitor emit_;
  std::deque<Call> calls_;  // which may yet get a kernel
  std::uint64_t emitted_ = 0;
  std::map<std::uint32_t, Thread> threads_;
  std::map<Launch, std::uint64_t> launched_for_;
  std::map<std::pair<std::uint32_t, std::string>, std::uint64_t> counts_;
};

}  // namespace contprof::chrome_trace
