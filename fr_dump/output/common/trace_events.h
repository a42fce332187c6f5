// These give an event the name, category and arguments that it has in timelines and tables.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "recorder/args.h"
#include "recorder/event.h"

namespace contprof {

// The arguments of an event in a trace: the recorded ones, and those that the layout adds.
struct TraceArgs {
  struct Added {
    std::string_view key;
    ArgValue value;
  };

  // Starts over. One object serves all events, to spare allocations.
  TraceArgs& of(std::string_view recorded_args) {
    recorded = recorded_args;
    hidden_key = json_object = {};
    added.clear();
    return *this;
  }
  TraceArgs& add(std::string_view key, const ArgValue& value) {
    added.push_back({key, value});
    return *this;
  }
  TraceArgs& mark(std::string_view key, bool is_so) { return is_so ? add(key, true) : *this; }

  // Text that stands for an array, as an op's shapes do, goes to `on_json` if it is valid.
  void for_each_recorded(
      const std::function<void(std::string_view key, const ArgValue& value)>& on_value,
      const std::function<void(std::string_view key, std::string_view json)>& on_json) const;

  std::string_view recorded;    // see recorder/args.h
  std::string_view hidden_key;  // among the recorded
  std::vector<Added> added;
  std::string_view json_object;  // with more of them, for values that nest
};

// What traces and tables call an event.
std::string_view trace_category(const Event& event);
// `made` holds the name if the event does not.
std::string_view trace_name(const Event& event, std::string& made);

}  // namespace contprof
