#include "fr_dump/output/timeline/perfetto/timeline.h"

#include <protozero/pbf_writer.hpp>

namespace contprof::pftrace {

void Timeline::write() {
  items_.drain([this](const Item& item) {
    end_slices_until(item.start_ns);
    if (item.kind == Kind::kArrowStart) {
      arrows_ += fields_[item.fields];
    } else if (item.kind == Kind::kSlice) {
      write_slice(item);
    } else {
      event_ = fields_[item.fields];
      write_event(item.start_ns, event::kCounter, item.track);
    }
  });
  end_slices_until(INT64_MAX);
}

// Only a faulty input has slices that overlap in part. On one track they would swap their ends.
void Timeline::write_slice(const Item& slice) {
  constexpr int kOverflowsTried = 64;
  TrackId track = slice.track;
  Nest* nest = &nests_[track];
  for (int tried = 1; !nest->ends.empty() && nest->ends.back() < slice.end_ns; ++tried) {
    if (nest->overflow == 0 || tried == kOverflowsTried) {
      nest->overflow = tracks_.new_beside(slice.track, "overlapping in part");
    }
    track = nest->overflow;
    nest = &nests_[track];
  }
  event_.assign(fields_[slice.fields]).append(arrows_);
  arrows_.clear();
  if (slice.end_ns == slice.start_ns) return write_event(slice.start_ns, event::kInstant, track);
  write_event(slice.start_ns, event::kBegin, track);
  nest->ends.push_back(slice.end_ns);
  ends_.emplace(slice.end_ns, track);
}

void Timeline::end_slices_until(std::int64_t ns) {
  for (; !ends_.empty() && ends_.top().first <= ns; ends_.pop()) {
    const auto [end_ns, track] = ends_.top();
    nests_[track].ends.pop_back();
    write_event(end_ns, event::kEnd, track);
  }
}

void Timeline::write_event(std::int64_t ns, std::uint32_t type, TrackId track) {
  protozero::pbf_writer writer(event_);
  writer.add_uint32(event::kType, type);
  writer.add_uint32(event::kTrack, track);
  packets_.event(ns, event_);
  event_.clear();
}

}  // namespace contprof::pftrace
