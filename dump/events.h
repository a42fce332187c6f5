// Recordings pass as a stream of events. Every input is an EventSource, and every exporter or
// analysis an EventSink.
#pragma once

#include <cstdint>
#include <string>

#include "dump/recording_info.h"
#include "recorder/event.h"

namespace contprof {

inline Period time_of(const Event& event) { return {event.start_ns, event.end_ns}; }

// Events come in this order. Within a section, each thread's come in the order they ended,
// except for those from CUPTI.
enum class Section : std::uint8_t { kOpen, kCollectives, kOverview, kDetail };
inline constexpr std::array<std::string_view, 4> kSectionNames{"open", "collectives", "overview",
                                                               "detail"};

constexpr Section section_of(Lane lane) {
  return lane == Lane::kOverview ? Section::kOverview : Section::kDetail;
}
constexpr std::string_view name_of(Lane lane) { return kSectionNames[index_of(section_of(lane))]; }

class EventSink {
 public:
  EventSink() = default;
  EventSink(const EventSink&) = delete;
  EventSink& operator=(const EventSink&) = delete;
  virtual ~EventSink() = default;

  // A source may skip a run of events, all within these times, that is not wanted. It need not.
  virtual bool wants(Section /*section*/, std::int64_t /*begin_ns*/,
                     std::int64_t /*end_ns*/) const {
    return true;
  }
  virtual void begin(const RecordingInfo& /*info*/) {}
  virtual void section(Section /*section*/) {}
  virtual void event(const Event& event) = 0;
  // The coverage is now final.
  virtual void end(const RecordingInfo& /*info*/) {}
};

// A ForwardingSink passes everything on. Its subclasses change or watch what goes by.
class ForwardingSink : public EventSink {
 public:
  explicit ForwardingSink(EventSink& next) : next_(next) {}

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

class EventSource {
 public:
  EventSource() = default;
  EventSource(const EventSource&) = delete;
  EventSource& operator=(const EventSource&) = delete;
  virtual ~EventSource() = default;

  // A file gives the same events each time. A live ring can be read only once.
  virtual void read(EventSink& sink) = 0;
};

}  // namespace contprof
