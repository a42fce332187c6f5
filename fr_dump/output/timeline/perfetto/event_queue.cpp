#include "fr_dump/output/timeline/perfetto/event_queue.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "base/text.h"

namespace contprof::timeline::perfetto {
namespace {

// To Perfetto, 0 is the kernel's idle task. In a Chrome trace it is the first GPU.
std::int32_t system_id(std::uint32_t id) {
  return id != 0 ? static_cast<std::int32_t>(id) : INT32_MAX;
}

std::int32_t rank_of(std::uint64_t position) {
  return static_cast<std::int32_t>(std::min<std::uint64_t>(position, INT32_MAX));
}

}  // namespace

TrackTable::TrackTable(Packets& packets) : packets_(packets) {
  std::string bytes;
  protozero::pbf_writer root(bytes);
  root.add_uint64(track::kUuid, 0);
  root.add_uint32(track::kProcessOrdering, track::kByRank);
  root.add_uint32(track::kThreadOrdering, track::kByRank);
  packets_.describe(packet::kTrackDescriptor, bytes);
}

void TrackTable::name_process(std::uint32_t pid, std::string_view name, std::string_view label,
                              std::uint64_t position) {
  std::string bytes;
  {
    protozero::pbf_writer descriptor(bytes);
    descriptor.add_uint64(track::kUuid, of_process(pid));
    descriptor.add_int32(track::kRank, rank_of(position));
    protozero::pbf_writer process(descriptor, track::kProcess);
    process.add_int32(track::kPid, system_id(pid));
    process.add_int32(track::kSortIndex, rank_of(position));
    process.add_string(track::kProcessName, valid_utf8(name));
    if (!label.empty()) process.add_string(track::kProcessLabels, valid_utf8(label));
  }
  packets_.describe(packet::kTrackDescriptor, bytes);
}

void TrackTable::name_thread(TraceTrack place, std::string_view name, std::uint32_t position) {
  std::string bytes;
  {
    protozero::pbf_writer descriptor(bytes);
    descriptor.add_uint64(track::kUuid, of_thread(place));
    descriptor.add_int32(track::kRank, rank_of(position));
    protozero::pbf_writer thread(descriptor, track::kThread);
    thread.add_int32(track::kPid, system_id(place.pid));
    thread.add_int32(track::kTid, system_id(place.tid));
    thread.add_int32(track::kSortIndex, rank_of(position));
    thread.add_string(track::kThreadName, valid_utf8(name));
  }
  packets_.describe(packet::kTrackDescriptor, bytes);
}

TrackId TrackTable::of_counter(std::uint32_t pid, std::string_view name) {
  return counters_.get((std::to_string(pid) + ' ').append(name),
                       [&] { return add(of_process(pid), name, /*is_counter=*/true); });
}

TrackId TrackTable::global() {
  if (global_ == 0) global_ = add(0, "triggers and losses", /*is_counter=*/false);
  return global_;
}

TrackId TrackTable::add(TrackId parent, std::string_view name, bool is_counter) {
  std::string bytes;
  protozero::pbf_writer descriptor(bytes);
  descriptor.add_uint64(track::kUuid, ++last_id_);
  if (parent != 0) descriptor.add_uint64(track::kParent, parent);
  descriptor.add_string(track::kName, valid_utf8(name));
  if (is_counter) descriptor.add_message(track::kCounter, "", 0);
  packets_.describe(packet::kTrackDescriptor, bytes);
  return last_id_;
}

void EventQueue::write() {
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
void EventQueue::write_slice(const Item& slice) {
  constexpr int kOverflowsTried = 64;
  TrackId track = slice.track;
  OpenSlices* nest = &nests_[track];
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

void EventQueue::end_slices_until(std::int64_t ns) {
  for (; !ends_.empty() && ends_.top().first <= ns; ends_.pop()) {
    const auto [end_ns, track] = ends_.top();
    nests_[track].ends.pop_back();
    write_event(end_ns, event::kEnd, track);
  }
}

void EventQueue::write_event(std::int64_t ns, std::uint32_t type, TrackId track) {
  protozero::pbf_writer writer(event_);
  writer.add_uint32(event::kType, type);
  writer.add_uint32(event::kTrack, track);
  packets_.event(ns, event_);
  event_.clear();
}

}  // namespace contprof::timeline::perfetto
