#include "fr_dump/output/timeline/perfetto/packets.h"

#include <zlib.h>

#include <new>
#include <protozero/pbf_writer.hpp>
#include <utility>

#include "base/text.h"
#include "recorder/event.h"

namespace contprof::pftrace {
namespace {

constexpr std::uint32_t kEventSequence = 1;
constexpr std::uint32_t kDescriptionSequence = 2;
constexpr std::size_t kBatchBytes = std::size_t{256} << 10;  // Perfetto asks for under 512 KB

std::string first_packet(std::int64_t base_ns) {
  std::string bytes;
  protozero::pbf_writer first(bytes);
  first.add_uint32(packet::kSequenceId, kEventSequence);
  first.add_uint32(packet::kSequenceFlags, packet::kClearsState);
  protozero::pbf_writer(first, packet::kDefaults)
      .add_uint32(defaults::kTimestampClockId, snapshot::kOwnClock);
  {
    protozero::pbf_writer clocks(first, packet::kClockSnapshot);
    for (const std::uint32_t id : {snapshot::kBootTime, snapshot::kRealTime, snapshot::kOwnClock}) {
      protozero::pbf_writer clock(clocks, snapshot::kClock);
      clock.add_uint32(snapshot::kClockId, id);
      clock.add_uint64(snapshot::kTimestamp, id == snapshot::kRealTime ? base_ns : 0);
      if (id == snapshot::kOwnClock) clock.add_bool(snapshot::kIsIncremental, true);
    }
  }
  return bytes;
}

}  // namespace

Packets::Packets(Output& output, std::int64_t base_ns)
    : output_(output), packet_(first_packet(std::max<std::int64_t>(base_ns, 0))) {
  // Not compressed, since readers tell the format from the first bytes.
  add_packet();
  output_.write(std::exchange(batch_, {}));
}

std::uint64_t Packets::intern(Table table, std::string_view text) {
  constexpr std::array kFields{interned::kCategories, interned::kNames, interned::kArgNames,
                               interned::kArgTexts};
  return ids_[index_of(table)].get(text, [&] {
    const std::uint64_t id = ++last_ids_[index_of(table)];
    {
      protozero::pbf_writer writer(packet_);
      writer.add_uint32(packet::kSequenceId, kEventSequence);
      writer.add_uint32(packet::kSequenceFlags, packet::kNeedsState);
      protozero::pbf_writer data(writer, packet::kInternedData);
      protozero::pbf_writer entry(data, kFields[index_of(table)]);
      entry.add_uint64(interned::kId, id);
      entry.add_string(interned::kText, valid_utf8(text));
    }
    add_packet();
    return id;
  });
}

void Packets::describe(Field field, std::string_view message) {
  protozero::pbf_writer writer(packet_);
  writer.add_uint32(packet::kSequenceId, kDescriptionSequence);
  writer.add_message(field, message.data(), message.size());
  add_packet();
}

void Packets::event(std::int64_t ns, std::string_view track_event) {
  protozero::pbf_writer writer(packet_);
  writer.add_uint64(packet::kTimestamp, ns - std::exchange(now_ns_, ns));
  writer.add_uint32(packet::kSequenceId, kEventSequence);
  writer.add_uint32(packet::kSequenceFlags, packet::kNeedsState);
  writer.add_message(packet::kTrackEvent, track_event.data(), track_event.size());
  add_packet();
}

void Packets::add_packet() {
  if (batch_.size() + packet_.size() > kBatchBytes) compress();
  protozero::pbf_writer(batch_).add_message(trace::kPacket, packet_);
  packet_.clear();
}

void Packets::compress() {
  if (batch_.empty()) return;
  constexpr int kLevel = 1;
  uLongf size = compressBound(batch_.size());
  std::string deflated(size, '\0');
  if (compress2(reinterpret_cast<Bytef*>(deflated.data()), &size,
                reinterpret_cast<const Bytef*>(batch_.data()), batch_.size(), kLevel) != Z_OK) {
    throw std::bad_alloc();
  }
  batch_.clear();
  {
    protozero::pbf_writer writer(batch_);
    protozero::pbf_writer(writer, trace::kPacket)
        .add_bytes(packet::kCompressedPackets, deflated.data(), size);
  }
  output_.write(batch_);
  batch_.clear();
}

}  // namespace contprof::pftrace
