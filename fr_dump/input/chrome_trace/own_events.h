// OwnEvents turns what only fr-dump's own traces have back into the events that it came from.
#pragma once

#include <map>
#include <vector>

#include "fr_dump/input/chrome_trace/event_args.h"
#include "fr_dump/input/chrome_trace/record.h"

namespace contprof::chrome_trace {

class OwnEvents {
 public:
  OwnEvents(std::size_t most_bytes, StackTable& table, RecordVisitor emit)
      : most_bytes_(most_bytes), table_(table), emit_(std::move(emit)) {}

  // By start, the longer first. `side` is as in TrackTable::Place.
  void add(Record record, std::string_view side);

 private:
  struct SampledStack {
    std::vector<StackTable::Id> frames;
    std::vector<std::int64_t> ends;
  };
  struct Usage {
    std::int64_t since_ns = 0;
    double cpu_percent = 0;
    double queue_percent = 0;
  };

  SampledStack& stack_at(const Head& head);
  void add_frame(const Record& frame);
  void add_sample(Record state);
  bool add_usage(const Record& counter);
  void restore(Record record, Category category);
  void read_stack(Record& record, std::string_view json);

  std::size_t most_bytes_;
  StackTable& table_;
  RecordVisitor emit_;
  std::map<std::uint32_t, SampledStack> stacks_;
  std::size_t stack_bytes_ = 0;
  std::map<std::pair<std::uint32_t, std::uint32_t>, Usage> usage_;  // by process and tid
  ArgsPacker args_;
};

}  // namespace contprof::chrome_trace
