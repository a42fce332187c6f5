#include "fr_dump/output/timeline/perfetto/writer.h"

#include <protozero/pbf_writer.hpp>

#include "fr_dump/output/timeline/perfetto/event_queue.h"
#include "fr_dump/output/timeline/perfetto/packets.h"
#include "fr_dump/output/timeline/trace_layout.h"

namespace contprof::timeline::perfetto {
namespace {

class Writer final : public TraceWriter {
 public:
  Writer(Output& output, std::int64_t base_ns)
      : packets_(output, base_ns),
        tracks_(packets_),
        annotations_(packets_),
        queue_(packets_, tracks_) {}

  void name_process(std::uint32_t pid, std::string_view name, std::string_view label,
                    std::optional<std::uint64_t> position) override {
    tracks_.name_process(pid, name, label, position.value_or(0));
  }

  void name_track(TraceTrack track, std::string_view name, std::uint32_t position) override {
    tracks_.name_thread(track, name, position);
  }

  void slice(const TraceSlice& slice, const TraceArgs& args) override {
    if (slice.arrow) {
      // Unlike a correlation id, this repeats in no process, and differs little from the last.
      protozero::pbf_writer(fields_).add_fixed64(event::kFlowId, ++arrows_);
      const SlicePlace& from = slice.arrow->from;
      add(EventQueue::Kind::kArrowStart, tracks_.of_thread(from.track), from, /*may_repeat=*/false);
    }
    describe(slice.category, slice.name, args);
    if (slice.arrow) protozero::pbf_writer(fields_).add_fixed64(event::kEndingFlowId, arrows_);
    add(EventQueue::Kind::kSlice, tracks_.of_thread(slice.place.track), slice.place,
        args.added.empty());
  }

  void instant(const TracePoint& point, TraceScope scope, const TraceArgs& args) override {
    const TrackId track = scope == TraceScope::kTrack     ? tracks_.of_thread(point.track)
                          : scope == TraceScope::kProcess ? tracks_.of_process(point.track.pid)
                                                          : tracks_.global();
    describe(point.category, point.name, args);
    add(EventQueue::Kind::kSlice, track, place_of(point), /*may_repeat=*/false);
  }

  void counter(const TracePoint& point, const TraceArgs& args) override {
    const auto add_series = [&](std::string_view key, const ArgValue& value) {
      if (const auto* whole = std::get_if<std::int64_t>(&value)) {
        protozero::pbf_writer(fields_).add_int64(event::kWholeValue, *whole);
      } else if (const auto* real = std::get_if<double>(&value)) {
        protozero::pbf_writer(fields_).add_double(event::kRealValue, *real);
      } else {
        return;
      }
      std::string name(point.name);
      if (key != "value") name.append(" ").append(key);
      add(EventQueue::Kind::kCounter, tracks_.of_counter(point.track.pid, name), place_of(point),
          /*may_repeat=*/false);
    };
    for_each_arg(args.recorded, add_series);
    for (const auto& [key, value] : args.added) add_series(key, value);
  }

  void finish(const std::string& description) {
    std::string bytes;
    {
      protozero::pbf_writer bundle(bytes);
      protozero::pbf_writer metadata(bundle, chrome_events::kMetadata);
      metadata.add_string(chrome_events::kName, "contprof");
      metadata.add_string(chrome_events::kString, description);
    }
    packets_.describe(packet::kChromeEvents, bytes);
    queue_.write();
    packets_.finish();
  }

 private:
  SlicePlace place_of(const TracePoint& point) {
    constexpr std::int64_t kInsideSlices = std::int64_t{1} << 48;
    return {point.track, point.ns, point.ns, kInsideSlices + ++points_};
  }

  void describe(std::string_view category, std::string_view name, const TraceArgs& args) {
    protozero::pbf_writer writer(fields_);
    writer.add_uint64(event::kCategoryId, packets_.intern(Table::kCategories, category));
    writer.add_uint64(event::kNameId, packets_.intern(Table::kNames, name));
    annotations_.append(fields_, args);
  }

  void add(EventQueue::Kind kind, TrackId track, const SlicePlace& place, bool may_repeat) {
    TextStore& store = queue_.fields();
    queue_.add({in_trace(place.start_ns), in_trace(place.end_ns), place.order, track,
                may_repeat ? store.intern(fields_) : store.add(fields_), place.track.on_device,
                kind});
    fields_.clear();
  }

  Packets packets_;
  TrackTable tracks_;
  Annotations annotations_;
  EventQueue queue_;
  std::string fields_;  // of the event that is being added
  std::uint64_t arrows_ = 0;
  std::int64_t points_ = 0;
};

}  // namespace

void write_perfetto(std::span<Recording> processes, const ExportOptions& /*options*/,
                    Output& output) {
  const JobClock clock(processes);
  Writer out(output, clock.begin_ns());
  out.finish(lay_out_trace(processes, clock, out));
}

}  // namespace contprof::timeline::perfetto
