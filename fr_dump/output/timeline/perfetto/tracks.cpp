#include "fr_dump/output/timeline/perfetto/tracks.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "base/text.h"

namespace contprof::pftrace {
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

}  // namespace contprof::pftrace
