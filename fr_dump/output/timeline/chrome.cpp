#include <algorithm>
#include <array>
#include <utility>

#include "dump/json.h"
#include "fr_dump/model/spill/text_store.h"
#include "fr_dump/output/timeline/trace_layout.h"

namespace contprof::timeline {
namespace {

// ChromeHeads keeps what comes before an event's time. A few hundred of these make up most traces,
// and writing them anew would take half of an export's time.
class ChromeHeads {
 public:
  // From the new line to the key of the time. Valid until the next call.
  std::string_view of(char phase, std::string_view category, std::string_view name,
                      TraceTrack track);

 private:
  struct Head {
    char phase = 0;
    TraceTrack track;
    std::string category;
    std::string name;
    std::string text;
  };

  static constexpr std::size_t kKept = 2048;

  std::vector<Head> recent_ = std::vector<Head>(kKept);  // by hash
  Head long_one_;
};

std::string_view ChromeHeads::of(char phase, std::string_view category, std::string_view name,
                                 TraceTrack track) {
  constexpr std::size_t kLongestKept = 2048;
  const std::size_t hash =
      std::hash<std::string_view>{}(name) + std::size_t{31} * track.tid + phase;
  Head& head = category.size() + name.size() <= kLongestKept ? recent_[hash % kKept] : long_one_;
  if (head.phase == phase && head.track.tid == track.tid && head.track.pid == track.pid &&
      head.name == name && head.category == category) {
    return head.text;
  }
  head.phase = phase;
  head.track = track;
  head.category = category;
  head.name = name;
  head.text.clear();
  Json json(head.text);
  json.open_line('{').field("ph", std::string_view(&phase, 1));
  if (!category.empty()) json.field("cat", category);
  json.field("name", name).field("pid", track.pid).field("tid", track.tid).key("ts");
  return head.text;
}

// One event a line. Times count from the trace's start: viewers parse them as doubles, in which
// epoch microseconds would lose their fractions.
class ChromeWriter final : public TraceWriter {
 public:
  // Older viewers need this key first.
  explicit ChromeWriter(Output& output) : output_(output), buffer_(R"({"traceEvents":[)") {}

  void name_process(std::uint32_t pid, std::string_view name, std::string_view label,
                    std::optional<std::uint64_t> position) override {
    metadata("process_name", {pid, 0}, "name", name);
    if (!label.empty()) metadata("process_labels", {pid, 0}, "labels", label);
    if (position) metadata("process_sort_index", {pid, 0}, "sort_index", *position);
  }

  void name_track(TraceTrack track, std::string_view name, std::uint32_t position) override {
    metadata("thread_name", track, "name", name);
    metadata("thread_sort_index", track, "sort_index", position);
  }

  void slice(const TraceSlice& slice, const TraceArgs& args) override {
    const SlicePlace& place = slice.place;
    flush_if_full();
    const std::size_t from = buffer_.size();
    const std::int64_t start_ns = in_trace(place.start_ns);
    open_event('X', slice.category, slice.name, place.track, start_ns);
    after(R"(,"dur":)").microseconds(in_trace(place.end_ns) - start_ns);
    close_with(args);
    move_before_inner(place, from);
    if (slice.arrow) write_arrow(*slice.arrow, place);
  }

  void instant(const TracePoint& point, TraceScope scope, const TraceArgs& args) override {
    constexpr std::array kScopes{R"(,"s":"t")", R"(,"s":"p")", R"(,"s":"g")"};
    flush_if_full();
    open_event('i', point.category, point.name, point.track, in_trace(point.ns));
    buffer_ += kScopes[index_of(scope)];
    close_with(args);
  }

  void counter(const TracePoint& point, const TraceArgs& args) override {
    flush_if_full();
    open_event('C', point.category, point.name, point.track, in_trace(point.ns));
    close_with(args);
  }

  void finish(const std::optional<RankInfo>& place, std::int64_t base_ns,
              std::string_view description) {
    buffer_ += "],";
    Json json(buffer_);
    // HolisticTraceAnalysis takes the first "rank" that a space follows, as none does elsewhere.
    json.key("distributedInfo")
        .raw(place ? "\n{\"rank\": " + std::to_string(place->rank) +
                         ", \"world_size\": " + std::to_string(place->world_size) + "}"
                   : "{}");
    json.field("baseTimeNanoseconds", base_ns).field("schemaVersion", 1);
    json.field("displayTimeUnit", "ms").key("contprof").raw(description);
    output_.write(buffer_ += "}\n");
  }

 private:
  // A slice in the buffer, or the first of several with the same track and times.
  struct Recent {
    SlicePlace place;
    std::size_t offset = kWritten;
  };
  static constexpr std::size_t kWritten = SIZE_MAX;
  static constexpr std::size_t kMostMovedBytes = std::size_t{32} << 10;

  // Of slices with the same times, viewers take the first for the outermost. That one ended last,
  // so it comes right after the others, or after a few that ended at the same moment.
  void move_before_inner(const SlicePlace& place, std::size_t from) {
    const auto is_tied = [&place, from](const Recent& recent) {
      const SlicePlace& other = recent.place;
      return other.start_ns == place.start_ns && other.end_ns == place.end_ns &&
             other.track.tid == place.track.tid && other.track.pid == place.track.pid &&
             recent.offset != kWritten && from - recent.offset <= kMostMovedBytes;
    };
    const auto tied = std::find_if(recent_.begin(), recent_.end(), is_tied);
    if (tied == recent_.end()) {
      recent_[slices_++ % recent_.size()] = {place, from};
    } else if (place.order < tied->place.order) {
      char* const text = buffer_.data();
      std::rotate(text + tied->offset, text + from, text + buffer_.size());
      tied->place.order = place.order;
      for (Recent& later : recent_) {
        if (later.offset != kWritten && later.offset > tied->offset) {
          later.offset += buffer_.size() - from;
        }
      }
    }
  }

  // Keeps what may still be moved.
  void flush_if_full() {
    constexpr std::size_t kFlushAt = std::size_t{256} << 10;
    if (buffer_.size() < kFlushAt) return;
    std::size_t done = buffer_.size();
    for (Recent& recent : recent_) {
      if (recent.offset < buffer_.size() - kMostMovedBytes) recent.offset = kWritten;
      done = std::min(done, recent.offset);
    }
    output_.write({buffer_.data(), done});
    buffer_.erase(0, done);
    for (Recent& recent : recent_) {
      if (recent.offset != kWritten) recent.offset -= done;
    }
  }

  // For the value that follows this text. Most of an event is such text, which needs no escapes.
  Json after(std::string_view text) { return Json(buffer_ += text); }

  void open_event(char phase, std::string_view category, std::string_view name, TraceTrack track,
                  std::int64_t ns) {
    if (std::exchange(has_events_, true)) buffer_ += ',';
    after(heads_.of(phase, category, name, track)).microseconds(ns);
  }

  static std::string render_recorded(const TraceArgs& args) {
    std::string text;
    Json json(text);
    args.for_each_recorded([&](auto key, const ArgValue& value) { json.field(key, value); },
                           [&](auto key, std::string_view array) { json.key(key).raw(array); });
    return text;
  }

  void close_with(const TraceArgs& args) {
    if (args.recorded.empty() && args.added.empty() && args.json_object.empty()) {
      buffer_ += R"(,"args":{}})";
      return;
    }
    buffer_ += R"(,"args":{)";
    Json json(buffer_);
    const auto put_fields = [&json](std::string_view fields) {
      if (!fields.empty()) json.raw(fields);
    };
    if (!args.hidden_key.empty()) {
      put_fields(render_recorded(args));
    } else if (!args.recorded.empty()) {
      put_fields(rendered_.get(args.recorded, [&args] { return render_recorded(args); }));
    }
    for (const auto& [key, value] : args.added) json.field(key, value);
    const std::string_view object = args.json_object;
    if (!object.empty()) put_fields(object.substr(1, object.size() - 2));
    buffer_ += "}}";
  }

  // Older viewers take equal times in the order of the file, and would find no slice there yet.
  void write_arrow(const TraceArrow& arrow, const SlicePlace& to) {
    SlicePlace from = arrow.from;
    if (arrow.from_comes_later && from.start_ns + 1 < std::min(from.end_ns, to.start_ns)) {
      ++from.start_ns;
    }
    arrow_end('s', arrow.id, from);
    arrow_end('f', arrow.id, to);
  }

  void arrow_end(char phase, std::uint64_t id, const SlicePlace& at) {
    flush_if_full();
    open_event(phase, "ac2g", "ac2g", at.track, in_trace(at.start_ns));
    after(R"(,"id":)").value(id);
    buffer_ += phase == 'f' ? R"(,"bp":"e"})" : "}";
  }

  template <typename T>
  void metadata(std::string_view name, TraceTrack track, std::string_view key, const T& value) {
    flush_if_full();
    open_event('M', {}, name, track, 0);
    after(R"(,"args":)").open('{').field(key, value).close('}').close('}');
  }

  Output& output_;
  std::string buffer_;
  bool has_events_ = false;
  ChromeHeads heads_;
  TextCache<std::string> rendered_;
  std::array<Recent, 8> recent_{};
  std::size_t slices_ = 0;
};

void write_chrome_on(const JobClock& clock, std::span<Recording> processes, Output& output) {
  ChromeWriter out(output);
  const std::string description = lay_out_trace(processes, clock, out);
  out.finish(processes.size() == 1 ? processes.front().info().rank : std::nullopt, clock.begin_ns(),
             description);
}

}  // namespace

void write_chrome(std::span<Recording> processes, const ExportOptions& /*options*/,
                  Output& output) {
  write_chrome_on(JobClock(processes), processes, output);
}

void write_chrome_of_one(const JobClock& clock, Recording& one, Output& output) {
  write_chrome_on(clock, {&one, 1}, output);
}

}  // namespace contprof::timeline
