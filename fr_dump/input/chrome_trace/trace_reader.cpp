#include "fr_dump/input/chrome_trace/trace_reader.h"

#include <algorithm>
#include <array>
#include <string>

#include "base/text.h"
#include "fr_dump/input/chrome_trace/json_scanner.h"

namespace contprof::chrome_trace {
namespace {

constexpr std::size_t kLookahead = 512;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// These three are given the text from the character at which reading could go on.
bool is_before_an_event(std::string_view text) {
  Scanner next(text.substr(1), Quotes::kStrict);
  Value key;
  next.take(',');
  return next.take('{') && next.key(key) && is_event_key(key.raw);
}

bool is_between_events(std::string_view text) {
  if (is_before_an_event(text)) return true;
  Scanner next(text.substr(1), Quotes::kStrict);
  Value key;
  next.take(',');
  return next.take(']') && (next.take(',') ? next.key(key) : next.take('}') || next.peek() == 0);
}

bool is_needed_key(std::string_view text) {
  constexpr std::array<std::string_view, 5> kKeys{"traceEvents", "baseTimeNanoseconds",
                                                  "distributedInfo", "host_name", "contprof"};
  Value key;
  return Scanner(text, Quotes::kStrict).key(key) && std::ranges::count(kKeys, key.raw) != 0;
}

Value* field_named(RawEvent::Fields& fields, std::string_view key) {
  if (key == "ph") return &fields.ph;
  if (key == "cat") return &fields.cat;
  if (key == "name") return &fields.name;
  if (key == "pid") return &fields.pid;
  if (key == "tid") return &fields.tid;
  if (key == "ts") return &fields.ts;
  if (key == "dur") return &fields.dur;
  return key == "id" || key == "id2" ? &fields.id : nullptr;
}

}  // namespace

Value RawEvent::arg(std::string_view key) const {
  const auto found = std::ranges::find(args, key, [](const Arg& arg) { return arg.key.raw; });
  return found != args.end() ? found->value : Value();
}

std::string_view without_lead(std::string_view text) {
  while (!text.empty() && (Scanner::is_space(text.front()) || text.starts_with(kByteOrderMark))) {
    text.remove_prefix(Scanner::is_space(text.front()) ? 1 : kByteOrderMark.size());
  }
  return text;
}

bool begins_like_a_trace(std::string_view text) {
  Scanner scanner(text, Quotes::kStrict);
  if (scanner.take('{')) return scanner.peek() == '"' || scanner.peek() == '}' || scanner.ran_out();
  return scanner.take('[') && (scanner.peek() == '{' || scanner.peek() == ']' || scanner.ran_out());
}

TraceReader::TraceReader(TextReader& text, std::size_t event_bytes)
    : text_(text),
      event_bytes_(event_bytes),
      capacity_(3 * std::max(event_bytes, kLookahead)),
      buffer_(new char[capacity_]) {}

// Shorter only at the end of the text.
std::string_view TraceReader::window(std::size_t size) {
  if (end_ - begin_ < size && end_ - begin_ <= begin_ && !has_ended_) {
    std::memmove(buffer_.get(), buffer_.get() + begin_, end_ - begin_);
    discarded_ += begin_;
    end_ -= begin_;
    begin_ = 0;
  }
  while (end_ - begin_ < size && !has_ended_) {
    if (piece_.empty()) piece_ = text_.next();
    has_ended_ = piece_.empty();
    const std::size_t copied = piece_.copy(buffer_.get() + end_, capacity_ - end_);
    piece_.remove_prefix(copied);
    end_ += copied;
  }
  return {buffer_.get() + begin_, std::min(size, end_ - begin_)};
}

std::string_view TraceReader::upcoming() {
  for (;;) {
    const std::string_view text = window(kLookahead);
    const std::size_t lead = text.size() - without_lead(text).size();
    if (lead == 0) return text;
    begin_ += lead;
  }
}

char TraceReader::peek() {
  const std::string_view text = upcoming();
  return text.empty() ? '\0' : text.front();
}

// Tries it as valid JSON, then with loose quotes. Most things fit a small window, which is still
// in the processor's cache.
template <typename Scan>
TraceReader::Outcome TraceReader::scan(Scan scan_one) {
  bool ran_out = false;
  for (const Quotes quotes : {Quotes::kStrict, Quotes::kLoose}) {
    for (std::size_t size = std::min<std::size_t>(16 << 10, event_bytes_);; size *= 8) {
      const std::string_view text = window(size = std::min(size, event_bytes_));
      Scanner scanner(text, quotes);
      const bool is_read = scan_one(scanner);
      const auto used = static_cast<std::size_t>(scanner.position() - text.data());
      const bool is_window_short = scanner.ran_out() && text.size() == size;
      if (is_read && (!is_window_short || size == event_bytes_)) {
        begin_ += used;
        return Outcome::kRead;
      }
      wasted_ += used;
      if (quotes == Quotes::kStrict) ran_out = scanner.ran_out();
      if (!is_window_short || size == event_bytes_) break;
    }
    if (ran_out && window(event_bytes_).size() == event_bytes_) break;
  }
  if (wasted_ > 8 * (event_bytes_ + discarded_ + begin_)) {
    throw BadTrace("its JSON is malformed again and again before byte " +
                   std::to_string(discarded_ + begin_) + "; export the trace again");
  }
  return ran_out ? Outcome::kRanOut : Outcome::kMalformed;
}

bool TraceReader::scan_event(Scanner& scanner) {
  event_.fields = {};
  event_.args.clear();
  event_.is_empty = true;
  std::string space;
  Value unused;
  const auto take_arg = [&](const Value& key) {
    const bool has_room = event_.args.size() <= kMostArgs;
    return scanner.value(has_room ? event_.args.emplace_back(RawEvent::Arg{key, {}}).value : unused,
                         Scanner::Place::kMember);
  };
  const bool is_whole = scanner.members([&](const Value& key) {
    event_.is_empty = false;
    const std::string_view name = text_of(key, space);
    if (name == "args" && scanner.peek() == '{') return scanner.members(take_arg);
    Value* const field = field_named(event_.fields, name);
    const bool is_name = field == &event_.fields.name;
    return scanner.value(field != nullptr ? *field : unused,
                         is_name ? Scanner::Place::kEventName : Scanner::Place::kMember);
  });
  // Then a quote in a string has been taken for its end.
  return is_whole && scanner.peek() != '"';
}

template <typename Test>
bool TraceReader::skip_to(char first, Test is_wanted) {
  for (std::string_view text; !(text = window(kLookahead)).empty();) {
    if (text.front() == first && is_wanted(text)) return true;
    begin_ += std::min(text.find(first, 1), text.size());
  }
  return false;
}

void TraceReader::note_unreadable(std::uint64_t offset) {
  if (damage_.unreadable++ == 0) damage_.first_unreadable = offset;
}

// False at the end of the list.
bool TraceReader::find_event() {
  for (;; ++begin_) {
    const std::string_view text = upcoming();
    if (text.starts_with('{')) return true;
    if (text.starts_with(',')) continue;
    const bool closes = text.starts_with(']') || text.starts_with('}');
    if (closes && is_before_an_event(text)) continue;
    if (text.starts_with(']')) {
      ++begin_;
      return false;
    }
    if (!closes && !text.empty() && !is_needed_key(text)) return true;
    damage_.is_unclosed = true;
    return false;
  }
}

void TraceReader::read_events(TraceVisitor& visitor) {
  damage_.has_list = true;
  while (find_event()) {
    const std::uint64_t offset = discarded_ + begin_;
    const Outcome outcome = scan([this](Scanner& scanner) {
      Value other;
      if (scanner.peek() == '{') return scan_event(scanner);
      event_ = {};
      return scanner.value(other, Scanner::Place::kItem) && scanner.peek() == ',';
    });
    if (outcome == Outcome::kRead) {
      if (!visitor.event(event_)) note_unreadable(offset);
      continue;
    }
    if (outcome == Outcome::kRanOut && window(event_bytes_).size() == event_bytes_) {
      throw BadTrace("the event at byte " + std::to_string(offset) + " is longer than " +
                     format_bytes(event_bytes_) + ", which is the limit; remove or shorten it");
    }
    if (outcome == Outcome::kRanOut || !skip_to('}', is_between_events)) {
      damage_.is_unclosed = damage_.ends_in_an_event = true;
      begin_ = end_;
      return;
    }
    ++begin_;
    note_unreadable(offset);
  }
}

void TraceReader::read_object(TraceVisitor& visitor) {
  std::string space;
  for (char next = peek(); next != '}'; next = peek()) {
    if (next == ',') {
      ++begin_;
      continue;
    }
    Value key;
    Value value;
    const Outcome outcome = scan([&](Scanner& scanner) {
      value = {};
      if (!scanner.key(key)) return false;
      if (key.raw == "traceEvents" && scanner.take('[')) return true;
      return scanner.value(value, Scanner::Place::kMember) &&
             (scanner.peek() == ',' || scanner.peek() == '}' || scanner.ran_out());
    });
    if (outcome == Outcome::kRead) {
      const bool is_list = key.raw == "traceEvents" && !value;
      is_list ? read_events(visitor) : visitor.field(text_of(key, space), value);
      continue;
    }
    // Users' own metadata is written as it comes, and can be huge or malformed. What has no key
    // may have been events.
    const bool has_key = Scanner(window(kLookahead), Quotes::kStrict).key(key);
    if (!has_key && outcome == Outcome::kMalformed) note_unreadable(discarded_ + begin_);
    begin_ = std::min(begin_ + 1, end_);
    if (!skip_to('"', is_needed_key)) {
      damage_.is_unclosed = true;
      return;
    }
  }
  ++begin_;
}

TraceDamage TraceReader::read_trace(TraceVisitor& visitor) {
  damage_ = {};
  Scanner first(window(std::min<std::size_t>(64 << 10, event_bytes_)), Quotes::kStrict);
  if (first.peek() == '{' && scan_event(first) && event_.fields.ph) {  // an event on each line
    read_events(visitor);
    damage_.is_unclosed = damage_.ends_in_an_event;
    return damage_;
  }
  const bool is_array = peek() == '[';
  ++begin_;
  is_array ? read_events(visitor) : read_object(visitor);
  return damage_;
}

}  // namespace contprof::chrome_trace
