#include <cstring>
#include <memory>

#include "dump/foreign_ring.h"
#include "recorder/ring/ring_file.h"
#include "tests/fuzz/support.h"

namespace contprof::fuzz {
namespace {

struct alignas(4096) RingBytes {
  std::array<std::byte, kSmallestRing> bytes;
};

void fill(RingBytes& ring, std::string_view input) {
  std::memset(&ring, 0, sizeof ring);
  for (const std::string_view piece : pieces_of(input)) {
    if (piece.size() <= kOffsetBytes) continue;
    std::size_t offset = 0;
    std::memcpy(&offset, piece.data(), kOffsetBytes);
    offset %= kSmallestRing;
    piece.copy(reinterpret_cast<char*>(&ring.bytes[offset]), kSmallestRing - offset, kOffsetBytes);
  }
}

void read_ring(const RingView& view, int mode) {
  const std::optional<PeerDumpRequest> incident =
      mode == kRequested ? view.control_block().dump_requests[0].peek() : std::nullopt;
  ForeignRingSource source(view, mode != kDead, incident);
  // However damaged the ring, the dump must be sound, for the ring is then deleted.
  const std::vector<std::string> warnings = show(dump_of(source));
  require(warnings.empty(), warnings.empty() ? "" : warnings.front());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto ring = std::make_unique<RingBytes>();
  if (size == 0) return 0;
  fill(*ring, {reinterpret_cast<const char*>(data) + 1, size - 1});
  try {
    read_ring(checked_view(ring->bytes), data[0] % kRingModes);
  } catch (const BadRing& error) {
    require(*error.what() != 0, "a refusal gives no reason");
  }
  return 0;
}

}  // namespace contprof::fuzz
