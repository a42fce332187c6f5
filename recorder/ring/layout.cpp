#include "recorder/ring/layout.h"

#include <bit>

#include "recorder/ring/memory_area.h"

namespace contprof {
namespace {

constexpr std::uint64_t kKiB = 1024;
constexpr std::uint64_t kAlignment = 64;
// By Vocabulary. Kernel names are the longest by far.
constexpr std::array<std::uint64_t, kVocabularyCount> kEighthsOfNameSpace{1, 1, 2, 4};
constexpr std::uint64_t kBytesPerName = 24;

std::uint32_t clamped(std::uint64_t value, std::uint64_t low, std::uint64_t high) {
  return static_cast<std::uint32_t>(std::clamp(value, low, high));
}

}  // namespace

Geometry Geometry::for_size(std::uint64_t total_bytes) {
  Geometry geometry{};
  geometry.total_bytes = total_bytes;
  std::uint64_t used = 0;
  const auto take = [&used](std::uint64_t bytes) {
    const std::uint64_t offset = used;
    used += (bytes + kAlignment - 1) / kAlignment * kAlignment;
    return offset;
  };
  take(sizeof(Header));
  geometry.control_block_at = take(kControlBlockBytes);
  geometry.groups_bytes = clamped(total_bytes / 32, 32 * kKiB, 2048 * kKiB);
  geometry.groups_at = take(geometry.groups_bytes);
  geometry.memory_bytes = sizeof(MemoryArea::Fixed) + clamped(total_bytes / 64, 0, 512 * kKiB);
  geometry.memory_at = take(geometry.memory_bytes);

  const std::uint64_t overview_bytes = total_bytes / 4;
  const std::uint32_t overview_chunk =
      clamped(std::bit_floor(overview_bytes / (4 * kMaxSlots)), kSmallestChunk, 16 * kKiB);
  const auto overview_chunks = static_cast<std::uint32_t>(overview_bytes / overview_chunk);

  geometry.slot_count = std::min(overview_chunks / 4, kMaxSlots);
  geometry.shared_open_count = clamped(total_bytes / 64 / sizeof(OpenEntry), 128, kMaxSharedOpen);
  geometry.thread_name_count = std::uint64_t{4} * geometry.slot_count;
  geometry.slots_at = take(geometry.slot_count * sizeof(Slot));
  geometry.open_at =
      take((geometry.first_shared_open() + geometry.shared_open_count) * sizeof(OpenEntry));
  geometry.thread_names_at = take(geometry.thread_name_count * sizeof(Published<ThreadName>));

  const std::uint64_t name_space = clamped(total_bytes / 32, 96 * kKiB, 8192 * kKiB);
  for (std::size_t i = 0; i < kVocabularyCount; ++i) {
    NameArea& area = geometry.names[i];
    area.text_bytes = static_cast<std::uint32_t>(name_space / 8 * kEighthsOfNameSpace[i]);
    area.max_names = area.text_bytes / kBytesPerName;
    area.index_at = take(area.max_names * sizeof(std::uint32_t));
    area.text_at = take(area.text_bytes);
  }

  const auto lay_out = [&](Lane lane, std::uint32_t count, std::uint32_t chunk_bytes) {
    LaneArea& area = geometry.lanes[index_of(lane)];
    area.chunk_count = count;
    area.chunk_bytes = chunk_bytes;
    area.headers_at = take(count * sizeof(ChunkHeader));
    area.chunks_at = take(area.bytes());
  };
  lay_out(Lane::kOverview, overview_chunks, overview_chunk);
  // Each thread pins a chunk, so the smallest rings need smaller ones.
  const bool is_roomy =
      (total_bytes - used) / (std::uint64_t{2} * overview_chunk + sizeof(ChunkHeader)) / 4 >=
      geometry.slot_count;
  const std::uint32_t detail_chunk = (is_roomy ? 2 : 1) * overview_chunk;
  const std::uint64_t detail_chunks = (total_bytes - used) / (detail_chunk + sizeof(ChunkHeader));
  lay_out(Lane::kDetail, static_cast<std::uint32_t>(detail_chunks), detail_chunk);
  return geometry;
}

}  // namespace contprof
