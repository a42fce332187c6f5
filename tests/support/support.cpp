#include "tests/support/support.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <thread>

#include "dump/frd/writer.h"
#include "dump/ring_source.h"
#include "fr_dump/input/frd/reader.h"

namespace contprof::test {
namespace {

bool is_forked_child = false;

constexpr unsigned kPatienceSeconds = 60;

struct Collector final : EventSink {
  void section(Section section) override { current = section; }
  void event(const Event& event) override {
    std::vector<std::string> stack;
    for (const Frame& frame : event.stack) {
      stack.push_back(std::string(frame.function) + " " + std::string(frame.file) + ":" +
                      std::to_string(frame.line));
    }
    recording.events.push_back({current, event.category, event.flags, event.tid, event.start_ns,
                                event.end_ns, event.number, std::string(event.name),
                                std::string(event.args), std::move(stack)});
  }
  void end(const RecordingInfo& info) override { recording.info = info; }

  Section current = Section::kOpen;
  Collected recording;
};

struct StringOutput final : Output {
  void write(std::string_view more) override { bytes += more; }

  std::string bytes;
};

}  // namespace

// A forked child abandons its parent's objects on purpose.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] int __lsan_is_turned_off() {
  return is_forked_child ? 1 : 0;
}

std::uint64_t Random::next() {
  std::uint64_t bits = state_ += 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return bits ^ bits >> 31;
}

std::uint64_t Random::any_size() {
  const std::uint64_t shift = below(64);
  return next() >> shift;
}

std::string Random::bytes(std::size_t longest) {
  std::string text(below(longest + 1), '\0');
  for (char& byte : text) byte = static_cast<char>(next());
  return text;
}

TempDir::TempDir() : path_(std::filesystem::temp_directory_path() / "contprof-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw_errno(path_);
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::vector<std::string> TempDir::files(std::string_view suffix) const {
  std::vector<std::string> paths;
  for (const auto& file : std::filesystem::directory_iterator(path_)) {
    if (file.path().native().ends_with(suffix)) paths.push_back(file.path());
  }
  return paths;
}

std::size_t Collected::count(std::string_view name) const {
  return static_cast<std::size_t>(std::ranges::count(events, name, &KeptEvent::name));
}

KeptEvent Collected::only(std::string_view name) const {
  INFO("events named ", name);
  REQUIRE(count(name) == 1);
  return *std::ranges::find(events, name, &KeptEvent::name);
}

std::uint64_t Collected::lost() const {
  std::uint64_t total = 0;
  for (const auto& [name, amount] : info.coverage.lost) total += amount;
  return total;
}

Collected collect(EventSource& source) {
  Collector collector;
  source.read(collector);
  return std::move(collector.recording);
}

std::string dump_bytes(EventSource& source) {
  StringOutput output;
  frd::Writer writer(output);
  source.read(writer);
  return std::move(output.bytes);
}

FileDescriptor file_with(std::string_view bytes) {
  FileDescriptor file(memfd_create("test", MFD_CLOEXEC));
  if (!file || !write_all(file.get(), bytes)) throw_errno("memfd");
  return file;
}

Collected read_dump(const std::string& path) {
  frd::Reader reader(FileDescriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC)));
  Collected recording = collect(reader);
  CHECK(reader.warnings().empty());
  return recording;
}

TestRing::TestRing(Ticks window) {
  init_clock(/*allow_cycle_counter=*/true);
  RingConfig config;
  config.segment.bytes = kSmallestRing;
  config.segment.directory = folder_.path();
  config.window = window;
  ring_ = std::make_shared<Ring>(config);
  set_current_ring(ring_);
}

TestRing::~TestRing() { set_current_ring(nullptr); }

Collected TestRing::read() const {
  const Ticks time = now();
  RingSource source(ring_->view(), time, time);
  return collect(source);
}

double TestRing::laps(Lane lane) const {
  const RingView& view = ring_->view();
  return static_cast<double>(view.header().lanes[index_of(lane)].cursor.load()) /
         view.geometry().lanes[index_of(lane)].chunk_count;
}

void add_event(Category category, std::string_view name, Ticks duration, std::uint64_t number) {
  Writer& writer = *current_writer();
  const Ticks time = now();
  writer.add({.category = category,
              .start = time - duration,
              .end = time,
              .number = number,
              .name = writer.intern(category, name)});
}

void on_another_thread(const std::function<void()>& body) { std::thread(body).join(); }

bool eventually(const std::function<bool()>& condition) {
  for (unsigned waited_ms = 0; waited_ms < kPatienceSeconds * 1000; ++waited_ms) {
    if (condition()) return true;
    usleep(1000);
  }
  return false;
}

bool succeeds_in_child(const std::function<bool()>& body) {
  static_cast<void>(std::fflush(nullptr));
  const pid_t child = fork();
  if (child == 0) {
    is_forked_child = true;
    alarm(kPatienceSeconds);
    _exit([&]() noexcept { return body(); }() ? 0 : 1);
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace contprof::test
