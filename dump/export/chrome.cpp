#include "dump/export/chrome.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "dump/export/trace_layout.h"
#include "dump/json.h"
#include "dump/spill/text_cache.h"

namespace contprof {
namespace {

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
    const auto times = std::tuple(place.track.pid, place.track.tid, place.start_ns, place.end_ns);
    if (times != tied_times_ || buffer_.size() - tied_from_ > kMostTiedBytes) end_tie();
    const std::size_t from = buffer_.size();
    open_event('X', slice.category, slice.name, place.track, in_trace(place.start_ns));
    after(R"(,"dur":)").microseconds(in_trace(place.end_ns) - in_trace(place.start_ns));
    close_with(args);
    // Of slices with the same times, viewers take the first for the outermost.
    if (from != tied_from_ && place.order < outermost_order_) {
      std::rotate(buffer_.data() + tied_from_, buffer_.data() + from,
                  buffer_.data() + buffer_.size());
    }
    outermost_order_ = from == tied_from_ ? place.order : std::min(outermost_order_, place.order);
    tied_times_ = times;
    if (!slice.arrow) return;
    arrow_end('s', slice.arrow->id, slice.arrow->from);
    arrow_end('f', slice.arrow->id, place);
  }

  void instant(const TracePoint& point, TraceScope scope, const TraceArgs& args) override {
    constexpr std::array kScopes{R"(,"s":"t")", R"(,"s":"p")", R"(,"s":"g")"};
    end_tie();
    open_event('i', point.category, point.name, point.track, in_trace(point.ns));
    buffer_ += kScopes[index_of(scope)];
    close_with(args);
  }

  void counter(const TracePoint& point, const TraceArgs& args) override {
    end_tie();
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
  static constexpr std::size_t kFlushAt = std::size_t{256} << 10;
  static constexpr std::size_t kMostTiedBytes = std::size_t{16} << 10;

  // What is in the buffer now stays in its place.
  void end_tie() {
    if (buffer_.size() >= kFlushAt) {
      output_.write(buffer_);
      buffer_.clear();
    }
    tied_from_ = buffer_.size();
    tied_times_.reset();
  }

  // For the value that follows this text. Most of an event is such text, which needs no escapes.
  Json after(std::string_view text) { return Json(buffer_ += text); }

  void open_event(char phase, std::string_view category, std::string_view name, TraceTrack track,
                  std::int64_t ns) {
    if (std::exchange(has_events_, true)) buffer_ += ',';
    Json(buffer_).open_line('{');
    buffer_.append({'"', 'p', 'h', '"', ':', '"', phase, '"'});
    if (!category.empty()) after(R"(,"cat":)").value(category);
    after(R"(,"name":)").value(name);
    after(R"(,"pid":)").value(track.pid);
    after(R"(,"tid":)").value(track.tid);
    after(R"(,"ts":)").microseconds(ns);
  }

  static std::string render_recorded(const TraceArgs& args) {
    std::string text;
    Json json(text);
    args.for_each_recorded([&](auto key, const ArgValue& value) { json.field(key, value); },
                           [&](auto key, std::string_view array) { json.key(key).raw(array); });
    return text;
  }

  void close_with(const TraceArgs& args) {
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

  void arrow_end(char phase, std::uint64_t id, const SlicePlace& at) {
    end_tie();
    open_event(phase, "ac2g", "ac2g", at.track, in_trace(at.start_ns));
    after(R"(,"id":)").value(id);
    buffer_ += phase == 'f' ? R"(,"bp":"e"})" : "}";
  }

  template <typename T>
  void metadata(std::string_view name, TraceTrack track, std::string_view key, const T& value) {
    end_tie();
    open_event('M', {}, name, track, 0);
    after(R"(,"args":)").open('{').field(key, value).close('}').close('}');
  }

  Output& output_;
  std::string buffer_;
  bool has_events_ = false;
  TextCache<std::string> rendered_;
  // The latest slices, which all have this track and these times, begin here in the buffer.
  std::optional<std::tuple<std::uint32_t, std::uint32_t, std::int64_t, std::int64_t>> tied_times_;
  std::size_t tied_from_ = 0;
  std::int64_t outermost_order_ = 0;
};

void write_chrome_on(const JobClock& clock, std::span<Process> processes, Output& output) {
  ChromeWriter out(output);
  const std::string description = lay_out_trace(processes, clock, out);
  out.finish(processes.size() == 1 ? processes.front().info().rank : std::nullopt, clock.begin_ns(),
             description);
}

}  // namespace

void write_chrome(std::span<Process> processes, const ExportOptions& /*options*/, Output& output) {
  write_chrome_on(JobClock(processes), processes, output);
}

void write_chrome_of_one(const JobClock& clock, Process& one, Output& output) {
  write_chrome_on(clock, {&one, 1}, output);
}

}  // namespace contprof
