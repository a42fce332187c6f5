// A ring that was scribbled on still gives a dump that can be read. ./dev fuzz goes further.
#include <csignal>
#include <cstring>

#include "dump/foreign_ring.h"
#include "fr_dump/input/frd/reader.h"
#include "tests/support/support.h"

namespace contprof::test {
namespace {

Collected sound_dump_of(const RingView& view, const std::optional<PeerDumpRequest>& incident = {}) {
  ForeignRingSource source(view, /*is_alive=*/incident.has_value(), incident);
  frd::Reader reader(file_with(dump_bytes(source)));
  Collected recording = collect(reader);
  CHECK(reader.warnings().empty());
  return recording;
}

TEST_CASE("damaged ring: no time in it can spoil the dump") {
  const TestRing ring;
  add_event(Category::kMark, "mark");
  Header& header = ring->view().header();
  Random random(1);
  const auto any_time = [&random] {
    return static_cast<Ticks>(random.below(2) == 0 ? random.next() : random.any_size());
  };
  for (int round = 0; round < 100; ++round) {
    header.latest_sync.try_store({any_time(), any_time(), any_time()});
    header.first_sync.monotonic_ns = any_time();
    header.lanes[0].horizon = any_time();
    ring->view().control_block().fatal.try_store({SIGSEGV, 1, any_time()});
    sound_dump_of(ring->view());
    sound_dump_of(ring->view(),
                  PeerDumpRequest{1, any_time(), any_time(), any_time(), any_time(), 0, {}, {}});
  }
}

TEST_CASE("damaged ring: a name's length is not trusted") {
  const TestRing ring;
  add_event(Category::kKernel, "name");
  std::memset(ring->view().name_text(Vocabulary::kDevice).data(), 0xff, 40'000);
  CHECK(sound_dump_of(ring->view()).events.size() == 1);
}

}  // namespace
}  // namespace contprof::test
