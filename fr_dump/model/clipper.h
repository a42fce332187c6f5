// A Clipper passes on the part of each event that lies in a range.
#pragma once

#include <string>
#include <vector>

#include "dump/events.h"

namespace contprof {

class Clipper {
 public:
  Clipper(Period range, EventSink& sink) : range_(range), sink_(sink) {}

  void event(const Event& event);
  // At the end of each section.
  void flush();

 private:
  struct Spanning {
    Event event;
    std::string name;
    std::string args;
  };

  void clip(Event event);

  Period range_;
  EventSink& sink_;
  std::vector<Spanning> spanning_;
};

}  // namespace contprof
