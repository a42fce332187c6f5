// What all selections are made of: a sink in front of another, put round a process's source.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "fr_dump/model/recording.h"

namespace contprof::selecting {

// Passes everything on.
class Stage : public EventSink {
 public:
  explicit Stage(EventSink& next) : next_(next) {}

  bool wants(Section section, std::int64_t begin_ns, std::int64_t end_ns) const override {
    return next_.wants(section, begin_ns, end_ns);
  }
  void begin(const RecordingInfo& info) override { next_.begin(info); }
  void section(Section section) override { next_.section(section); }
  void event(const Event& event) override { next_.event(event); }
  void end(const RecordingInfo& info) override { next_.end(info); }

 protected:
  EventSink& next() const { return next_; }

 private:
  EventSink& next_;
};

// Called for each read. It may read `source` itself first.
using MakeStage = std::function<std::unique_ptr<Stage>(EventSink& next, StoredSource& source)>;

// The same process, whose events pass through a stage, if there is one. `left_out` joins its
// coverage, unless it is empty.
Process wrapped(const Process& process, const std::string& left_out, const MakeStage& make = {});

using Visit = std::function<void(const Event&)>;
inline constexpr Period kAnyTime{INT64_MIN, INT64_MAX};
inline constexpr Period kNoTime{INT64_MAX, INT64_MIN};

// Visits at least the overview, and the detail that meets `detail`.
void scan(EventSource& source, Period detail, const Visit& visit);
void scan(Process& process, Period detail, const Visit& visit);

// It has a start and an end, and nests or overlaps with others: it is not an instant or a state.
bool is_slice(Category category);

}  // namespace contprof::selecting
