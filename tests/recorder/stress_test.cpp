// Writers note every event that they write. Dumps taken meanwhile are then held against the notes.
#include <unistd.h>

#include <algorithm>
#include <map>
#include <thread>

#include "dump/ring_source.h"
#include "fr_dump/input/frd/reader.h"
#include "recorder/args.h"
#include "tests/support/support.h"

namespace contprof::test {
namespace {

constexpr int kWriters = 4;
constexpr int kDumps = 8;
constexpr std::int64_t kBatch = 50;
constexpr std::int64_t kMoreThanALap = 45'000;

// A thread's events never share a start, so this tells any two apart.
using Identity = std::pair<std::int64_t, std::uint32_t>;  // start_ns, tid

std::uint64_t digest(const Event& event) {
  const std::hash<std::string_view> hash;
  std::uint64_t sum = index_of(event.category);
  const auto mix = [&sum](std::uint64_t value) { sum = (sum ^ value) * 0x100000001b3U; };
  for (const std::uint64_t part : {event.number, hash(event.name), hash(event.args)}) mix(part);
  for (const Frame& frame : event.stack) mix(hash(frame.function) + hash(frame.file) + frame.line);
  return sum;
}

struct Note {
  Identity identity;
  std::uint64_t digest;
  std::uint64_t sequence;  // across all threads, taken once the event is written
};

// Writers go only as fast as the reader lets them, so that on any machine they stay at its heels.
struct Progress {
  std::atomic<std::int64_t> allowed{0};
  std::atomic<std::uint64_t> begun{0};
  std::atomic<std::uint64_t> written{0};
  std::atomic<bool> over{false};

  void allow(std::int64_t events) { allowed.fetch_add(events, std::memory_order_relaxed); }
  void wait_for(std::int64_t events) {
    const std::uint64_t goal = written.load() + events;
    allow(events + 4 * kWriters * kBatch);
    CHECK(eventually([&] { return written.load() >= goal; }));
  }
  bool take_batch() {
    while (allowed.load(std::memory_order_relaxed) <= 0 && !over.load()) usleep(100);
    allow(-kBatch);
    return !over.load();
  }
};

// One thread's events, of every kind in turn.
class Script {
 public:
  Script(Progress& progress, const WallClock& clock, std::vector<Note>& notes)
      : progress_(progress), clock_(clock), notes_(notes) {}

  void write_next() {
    progress_.begun.fetch_add(1, std::memory_order_release);
    ++n_;
    const std::string text = std::to_string(n_ * writer_.tid()) + std::string(n_ % 70, 'x');
    const std::string op = "op" + std::to_string(n_ % 97);
    switch (n_ % 8) {
      case 0:
        return sample();
      case 1:
        return range(Category::kSpan, writer_.intern(Category::kSpan, "request"),
                     ArgsBuilder().add("id", std::string_view(text)).bytes(), n_);
      case 2:
        return range(Category::kOp, {0, text}, {}, n_);
      case 3:
        return range(Category::kAnnotation, {0, text},
                     ArgsBuilder().add("n", std::int64_t{n_}).bytes(), n_);
      default:
        return range(Category::kOp, writer_.intern(Category::kOp, op), {}, 0);
    }
  }

 private:
  void range(Category category, const Name& name, std::string_view args, std::uint64_t number) {
    const OpenRef ref = writer_.begin(category, name, 0, args, 0, number);
    const Ticks start = writer_.ring().open()[ref.index].start.load(std::memory_order_relaxed);
    writer_.end(ref);
    note(start, {category, 0, 0, 0, 0, number, name.text, args, {}});
  }

  // All but the innermost frame are the same in every stack, and so can be shared.
  void sample() {
    const std::size_t depth = 1 + n_ / 8 % 5;
    const Name file = writer_.intern(Category::kSample, "model.py");
    std::vector<RecordFrame> stack;
    std::vector<Frame> frames;
    for (std::uint32_t i = 1; i <= depth; ++i) {
      stack.push_back({{0, "forward"}, file, i == depth ? n_ : i});
      frames.push_back({"forward", "model.py", stack.back().line});
    }
    const Ticks time = now();
    chunk_ = writer_.add({.category = Category::kSample,
                          .start = time,
                          .end = time,
                          .number = n_,
                          .stack = stack,
                          .shared_frames = std::min(depth, std::exchange(depth_, depth)) - 1,
                          .shared_in_chunk = chunk_});
    note(time, {Category::kSample, 0, 0, 0, 0, n_, {}, {}, frames});
  }

  void note(Ticks start, const Event& event) {
    notes_.push_back({{clock_.ns(start), writer_.tid()},
                      digest(event),
                      progress_.written.fetch_add(1, std::memory_order_release)});
    while (now() <= start) std::this_thread::yield();
  }

  Progress& progress_;
  const WallClock& clock_;
  std::vector<Note>& notes_;
  Writer& writer_ = *current_writer();
  std::uint32_t n_ = 0;
  std::size_t depth_ = 1;
  std::uint64_t chunk_ = 0;
};

void write_from_changing_threads(Progress& progress, const WallClock& clock,
                                 std::vector<Note>& notes, std::uint64_t seed) {
  for (Random random(seed); !progress.over.load();) {
    on_another_thread([&] {
      Script script(progress, clock, notes);
      for (auto batches = 1 + random.below(60); batches > 0 && progress.take_batch(); --batches) {
        for (int i = 0; i < kBatch; ++i) script.write_next();
      }
    });
  }
}

// Lets writers on as it is read. With `stall`, they lap the reader once.
class PacedRing final : public EventSource, private EventSink {
 public:
  PacedRing(RingSource& ring, Progress& progress, bool stall)
      : ring_(ring), progress_(progress), stall_(stall) {}

  void read(EventSink& sink) override {
    sink_ = &sink;
    ring_.read(*this);
  }

 private:
  void begin(const RecordingInfo& info) override { sink_->begin(info); }
  void section(Section section) override { sink_->section(section); }
  void end(const RecordingInfo& info) override { sink_->end(info); }
  void event(const Event& event) override {
    if (++events_ % (2 * kBatch) == 0) progress_.allow(kBatch);
    if (events_ == 2000 && stall_) progress_.wait_for(kMoreThanALap);
    sink_->event(event);
  }

  RingSource& ring_;
  Progress& progress_;
  bool stall_;
  EventSink* sink_ = nullptr;
  std::int64_t events_ = 0;
};

struct Dump final : EventSink {
  struct Seen {
    Identity identity;
    std::uint64_t digest;
    Section section;
  };

  void section(Section section) override { current = section; }
  void event(const Event& event) override {
    seen.push_back({{event.start_ns, event.tid}, digest(event), current});
    open += current == Section::kOpen ? 1 : 0;
  }
  void end(const RecordingInfo& info) override { recording.info = info; }

  Section current = Section::kOpen;
  std::vector<Seen> seen;
  std::uint64_t open = 0;
  Collected recording;
  std::uint64_t written_before = 0;
  std::uint64_t begun_after = 0;
};

void take(Dump& dump, const TestRing& ring, Progress& progress, bool stall, bool through_file) {
  dump.written_before = progress.written.load();
  const Ticks time = now();
  RingSource source(ring->view(), time, time);
  dump.begun_after = progress.begun.load();
  source.info().trigger.time_ns = source.info().end_ns;
  PacedRing paced(source, progress, stall);
  through_file ? frd::Reader(file_with(dump_bytes(paced))).read(dump) : paced.read(dump);
}

// `notes` are sorted by identity.
void verify(const Dump& dump, std::span<const Note> notes) {
  const auto first_from = [&](const Identity& identity) {
    return std::ranges::lower_bound(notes, identity, {}, &Note::identity);
  };
  int torn = 0;
  int repeated = 0;
  int out_of_order = 0;
  std::vector<bool> was_seen(notes.size());
  std::map<std::pair<std::uint32_t, Section>, std::uint64_t> latest;
  for (const Dump::Seen& seen : dump.seen) {
    const auto note = first_from(seen.identity);
    if (note == notes.end() || note->identity != seen.identity || note->digest != seen.digest) {
      ++torn;
      continue;
    }
    repeated += was_seen[note - notes.begin()] ? 1 : 0;
    was_seen[note - notes.begin()] = true;
    auto& previous = latest[{seen.identity.second, seen.section}];
    out_of_order += std::exchange(previous, note->sequence) > note->sequence ? 1 : 0;
  }
  CHECK(torn == 0);
  CHECK(repeated == 0);
  CHECK(out_of_order == 0);

  // A range that was seen open may also be counted when its record is overwritten.
  const std::uint64_t accounted_for = dump.seen.size() + dump.recording.lost();
  CHECK(accounted_for >= dump.written_before);
  CHECK(accounted_for <= dump.begun_after + dump.open);

  const RecordingInfo& info = dump.recording.info;
  const double held_s =
      std::min(info.coverage.held_s.at("detail"), info.coverage.held_s.at("overview"));
  const auto complete_since = info.end_ns - static_cast<std::int64_t>(held_s * 1e9) + kTickNs;
  int missing_though_held = 0;
  for (auto note = first_from({complete_since, 0});
       note != notes.end() && note->identity.first <= info.end_ns; ++note) {
    if (note->sequence < dump.written_before && !was_seen[note - notes.begin()]) {
      ++missing_though_held;
    }
  }
  CHECK(missing_though_held == 0);
}

TEST_CASE("stress: dumps during writes have no torn, repeated or uncounted lost event") {
  const TestRing ring(seconds(3600));
  const WallClock clock = RingSource(ring->view(), now(), now()).clock();
  Progress progress;
  std::array<std::vector<Note>, kWriters> notes_by_writer;
  std::vector<std::thread> writers;
  for (std::vector<Note>& notes : notes_by_writer) {
    writers.emplace_back(write_from_changing_threads, std::ref(progress), std::cref(clock),
                         std::ref(notes), writers.size());
  }

  std::array<Dump, kDumps + 1> dumps;
  progress.wait_for(kMoreThanALap);
  for (int i = 0; i < kDumps; ++i) {
    progress.allow(6000);  // so that they are still writing when the snapshot is made
    progress.wait_for(1000);
    take(dumps[i], ring, progress, /*stall=*/i % 3 == 0, /*through_file=*/i % 2 == 0);
  }
  progress.over.store(true);
  for (std::thread& writer : writers) writer.join();
  Dump& at_rest = dumps.back();
  take(at_rest, ring, progress, /*stall=*/false, /*through_file=*/true);

  std::vector<Note> notes;
  for (const auto& some : notes_by_writer) {
    const auto added = notes.insert(notes.end(), some.begin(), some.end());
    std::ranges::inplace_merge(notes, added, {}, &Note::identity);
  }
  std::uint64_t overwritten_during_dumps = 0;
  for (const Dump& dump : dumps) {
    INFO("dump ", &dump - dumps.data());
    verify(dump, notes);
    overwritten_during_dumps += dump.recording.lost("overwritten_during_dump");
  }
  CHECK(at_rest.seen.size() + at_rest.recording.lost() == notes.size());
  CHECK(at_rest.seen.size() > 10'000);
  CHECK(overwritten_during_dumps > 0);
  CHECK(ring.laps(Lane::kDetail) > 10);
  CHECK(ring.laps(Lane::kOverview) > 3);
}

}  // namespace
}  // namespace contprof::test
