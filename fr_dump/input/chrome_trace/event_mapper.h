// An EventMapper says what each of a trace's events is, and makes records of it.
#pragma once

#include <map>
#include <string>

#include "fr_dump/input/chrome_trace/event_args.h"
#include "fr_dump/input/chrome_trace/record.h"
#include "fr_dump/input/chrome_trace/track_table.h"

namespace contprof::chrome_trace {

struct Tally {
  std::map<std::string, std::uint64_t> lost;
  std::uint64_t records = 0;
  std::uint64_t arrows = 0;  // other than from a launch to its kernel
  std::int64_t first_ns = INT64_MAX;
  std::int64_t last_ns = INT64_MIN;
  bool has_ops = false;
  bool has_gpu = false;
};

class EventMapper {
 public:
  EventMapper(TrackTable& tracks, Tally& tally, RecordVisitor emit)
      : tracks_(tracks), tally_(tally), emit_(std::move(emit)) {}

  // False if it has no phase.
  bool add(const RawEvent& event);

 private:
  void add_metadata(const RawEvent& event);
  void add_range(const RawEvent& event, char phase);
  void add_instant(const RawEvent& event);
  void add_memory(const RawEvent& event);
  void add_counters(const RawEvent& event);
  Category classify(const RawEvent& event);
  void describe_gpu(const RawEvent& event);
  void set_track(const RawEvent& event, TrackTable::Use use);
  void emit();

  TrackTable& tracks_;
  Tally& tally_;
  RecordVisitor emit_;
  Record record_;
  std::string_view cat_;
  ArgsPacker args_;
  std::string cat_space_;
  std::string name_space_;
  std::uint32_t made_up_correlation_ = std::uint32_t{1} << 31;
};

}  // namespace contprof::chrome_trace
