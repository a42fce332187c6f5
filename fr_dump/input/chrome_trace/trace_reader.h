// A TraceReader goes once through the JSON of one or more traces, with a window of fixed size.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "fr_dump/input/chrome_trace/json_scanner.h"
#include "fr_dump/input/common/text_reader.h"
#include "fr_dump/model/recording.h"

namespace contprof::chrome_trace {

struct RawEvent {
  struct Arg {
    Value key;
    Value value;
  };
  struct Fields {
    Value ph, cat, name, pid, tid, ts, dur, id;
  };

  Fields fields;
  std::vector<Arg> args;  // the first kMostArgs + 1
  bool is_empty = false;

  Value arg(std::string_view key) const;
};

// Values last only for the call.
class TraceVisitor {
 public:
  virtual ~TraceVisitor() = default;
  // False if it lacks what an event must have.
  virtual bool event(const RawEvent& event) = 0;
  // A member of the outermost object, other than the events.
  virtual void field(std::string_view key, const Value& value) = 0;
};

struct TraceDamage {
  std::uint64_t unreadable = 0;        // events, or stretches where some were
  std::uint64_t first_unreadable = 0;  // an offset in the text
  bool has_list = false;
  bool is_unclosed = false;
  bool ends_in_an_event = false;
};

class TraceReader {
 public:
  TraceReader(TextReader& text, std::size_t event_bytes);

  // The beginning of what is left, after any white space and byte-order mark.
  std::string_view upcoming();
  TraceDamage read_trace(TraceVisitor& visitor);

 private:
  enum class Outcome : std::uint8_t { kRead, kMalformed, kRanOut };

  std::string_view window(std::size_t size);
  char peek();
  template <typename Scan>
  Outcome scan(Scan scan_one);
  bool scan_event(Scanner& scanner);
  bool find_event();
  void read_events(TraceVisitor& visitor);
  void read_object(TraceVisitor& visitor);
  template <typename Test>
  bool skip_to(char first, Test is_wanted);
  void note_unreadable(std::uint64_t offset);

  TextReader& text_;
  std::size_t event_bytes_;
  std::size_t capacity_;
  std::unique_ptr<char[]> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::uint64_t discarded_ = 0;
  std::uint64_t wasted_ = 0;  // scanned in vain
  std::string_view piece_;
  bool has_ended_ = false;
  RawEvent event_;
  TraceDamage damage_;
};

// Whether the text begins with an object that has a key, or with an array of objects.
bool begins_like_a_trace(std::string_view text);
std::string_view without_lead(std::string_view text);

}  // namespace contprof::chrome_trace
