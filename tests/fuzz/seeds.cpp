// Writes the fuzzers' first inputs with the real writers, into FOLDER/dump and FOLDER/ring.
#include <fcntl.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "dump/foreign_ring.h"
#include "dump/frd/frames.h"
#include "recorder/args.h"
#include "recorder/ring/collective.h"
#include "recorder/ring/current.h"
#include "recorder/ring/thread_names.h"
#include "recorder/sources/native_stacks/stacks.h"
#include "tests/fuzz/support.h"
#include "triggers/storage/streamer.h"

namespace contprof::fuzz {
namespace {

using namespace std::string_view_literals;

void add(Category category, std::string_view name, std::string_view args = {},
         std::uint64_t number = 0, std::span<const RecordFrame> stack = {}) {
  Writer& writer = *current_writer();
  const Ticks start = now();
  writer.add({.category = category,
              .flags = category == Category::kSample ? kHoldsGil : Flags{0},
              .tid = is_on_device(category) ? 7U : 0U,
              .start = start,
              .end = now() + 1,
              .number = number,
              .name = writer.intern(category, name),
              .args = {0, args},
              .stack = stack});
}

void record_cpu_work() {
  Writer& writer = *current_writer();
  ArgsBuilder args;
  args.add("id", "é\x1b"sv).add("value", 1.5).add("ok", true).add("none", {});
  const std::array<RecordFrame, 2> stack{
      {{writer.intern(Category::kSample, "main"), {0, "/app.py"}, 3},
       {{0, "wait"}, writer.intern(Category::kSample, "/threading.py"), 9}}};
  for (const Category category : {Category::kOp, Category::kAnnotation, Category::kObservation,
                                  Category::kCounter, Category::kNvtx, Category::kGap}) {
    add(category, "name", args.bytes());
  }
  add(Category::kSample, "", {}, 5, stack);
  add(Category::kSample, "", {}, 1, std::span(stack).first(1));
  add(Category::kMark, "uncaught exception", {}, 0, stack);
  writer.step(false);
  writer.step(false);
  writer.begin(Category::kSpan, {0, "task"}, 0, args.bytes(), kOverlapping);
}

void record_gpu_work() {
  Writer& writer = *current_writer();
  ArgsBuilder args;
  const std::array<std::int64_t, 3> grid{1, 2, 3};
  args.add("device", std::int64_t{0}).add("grid", grid).add("bytes", std::int64_t{4096});
  std::uint64_t correlation = 0;
  for (const Category work : {Category::kKernel, Category::kMemcpy, Category::kMemset,
                              Category::kGpuSync, Category::kGpuPending}) {
    const OpenRef op = writer.begin(Category::kOp, writer.intern(Category::kOp, "aten::mm"));
    add(Category::kCudaCall, "cudaLaunchKernel", {}, ++correlation);
    writer.end(op);
    add(work, "_ZN2at4gemmIfEEvPT_S2_", args.bytes(), correlation);
  }
  add(Category::kCudaCall, "cudaStreamBeginCapture");
  add(Category::kCudaCall, "cudaStreamEndCapture");
}

void record_a_hang() {
  record_cpu_work();
  std::thread([] { native_stacks::record_native_stacks(now(), false); }).join();
}

void record_collectives() {
  declare_group("0", std::array<std::uint32_t, 3>{0, 1, 4});
  current_ring()->view().control_block().placing.try_store({1, 5});
  end_collective(begin_collective({"0", "all_reduce", "gloo", 1, 64, "float32"}));
  end_collective(begin_collective({"0", "send", "gloo", 1, 8, "int64", 4}), /*failed=*/true);
  begin_collective({"0", "broadcast", "gloo", 2, 64, "float32"});
}

void record_several_chunks() {
  for (int i = 0; i < 14; ++i) add(Category::kMark, "mark", std::string(300, 'a'));
}

void save(const std::filesystem::path& stem, int mode, const std::string& content) {
  std::filesystem::create_directories(stem.parent_path());
  std::ofstream(stem.native() + std::to_string(mode)) << static_cast<char>(mode) << content;
}

std::string ring_pieces(const RingView& view) {
  const std::string_view bytes(reinterpret_cast<const char*>(&view.header()), kSmallestRing);
  const std::string gap(24, '\0');
  std::string pieces;
  for (std::size_t start = 0; (start = bytes.find_first_not_of('\0', start)) < bytes.size();) {
    const std::string_view piece = bytes.substr(start, bytes.find(gap, start) + 8 - start);
    pieces.append(reinterpret_cast<const char*>(&start), kOffsetBytes).append(piece);
    pieces += kSeparator;
    start += piece.size();
  }
  return pieces;
}

std::string dump_pieces(const std::filesystem::path& file, std::uint64_t offset) {
  const FileDescriptor opened(open(file.c_str(), O_RDONLY));
  const frd::FrameReader frames(opened.get());
  std::string pieces;
  while (offset < frames.size()) {
    const std::string content = frames.read(offset);
    if (!content.empty()) pieces.append(content).append(kSeparator);
  }
  return pieces;
}

void write_seeds(const std::filesystem::path& folder, const std::string& name, void (*record)()) {
  RingConfig config;
  config.segment.bytes = kSmallestRing;
  config.segment.directory = folder;
  config.window = 300 * kTicksPerSecond;
  const auto ring = std::make_shared<Ring>(config);
  set_current_ring(ring);
  const std::int64_t began_ns = sync_clocks().wall_ns;
  const std::filesystem::path stream = folder / "stream";
  Streamer streamer(ring, {}, {stream, kSmallestRing, 60});
  current_writer()->begin(Category::kSpan, current_writer()->intern(Category::kSpan, "request"));
  record();
  const std::int64_t time_ns = sync_clocks().wall_ns;
  ControlBlock& control_block = ring->view().control_block();
  control_block.set_sources({{"torch", "on"}});
  control_block.fatal.try_store({SIGSEGV, this_thread_id(), now()});
  control_block.dump_requests[0].post({1, began_ns, time_ns, time_ns, time_ns, 0, {}, {}});
  for (int mode = 0; mode < kRingModes; ++mode) {
    save(folder / "ring" / name, mode, ring_pieces(ring->view()));
  }

  ForeignRingSource source(ring->view(), /*is_alive=*/false, std::nullopt);
  source.info().trigger.subject = {"span",   "request", "",   this_thread_id(),
                                   began_ns, time_ns,   true, 1};
  save(folder / "dump" / name, kWholeFile, dump_of(source));
  const std::string pieces = dump_pieces(folder / "dump" / (name + "0"), /*offset=*/1);
  for (int mode = kNoTrailer; mode < kDumpModes; ++mode) save(folder / "dump" / name, mode, pieces);

  streamer.finish();
  int count = 0;
  for (const auto& file : std::filesystem::directory_iterator(stream)) {
    save(folder / "dump" / (name + "-stream" + std::to_string(count++)), kNoTrailer,
         dump_pieces(file, /*offset=*/0));
  }
  std::filesystem::remove_all(stream);
  set_current_ring(nullptr);
}

}  // namespace
}  // namespace contprof::fuzz

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace contprof::fuzz;
  require(argc == 2, "usage: fuzz-seeds FOLDER");
  contprof::init_clock(/*allow_cycle_counter=*/true);
  write_seeds(argv[1], "idle", [] {});
  write_seeds(argv[1], "hang", record_a_hang);
  write_seeds(argv[1], "gpu", record_gpu_work);
  write_seeds(argv[1], "collectives", record_collectives);
  write_seeds(argv[1], "chunks", record_several_chunks);
}
