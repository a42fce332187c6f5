// The dump file, whole and damaged.
#include <algorithm>
#include <optional>

#include "fr_dump/input/frd/reader.h"
#include "recorder/args.h"
#include "tests/support/support.h"

namespace contprof::test {
namespace {

constexpr std::int64_t kStartNs = 1'700'000'000'000'000'000;
constexpr std::int64_t kEndNs = kStartNs + 1'000'000'000'000;
constexpr int kRounds = 250;

// The same events each time that it is read.
class RandomEvents final : public EventSource {
 public:
  explicit RandomEvents(std::size_t per_section) : per_section_(per_section) {
    info_.host = "host";
    info_.pid = 42;
    info_.end_ns = kEndNs;
    info_.trigger.kind = TriggerKind::kLatency;
    info_.trigger.time_ns = kEndNs;
    info_.trigger.subject = Subject{"span", "request", "id=7", 3, kStartNs, kEndNs, true, 500};
    info_.threads[3] = "main";
    info_.sources["torch"] = "on";
  }

  void read(EventSink& sink) override {
    Random random(per_section_);
    RecordingInfo info = info_;
    sink.begin(info);
    for (const Section section : {Section::kOpen, Section::kOverview, Section::kDetail}) {
      sink.section(section);
      const std::size_t count = section == Section::kDetail ? per_section_ : 20;
      for (std::size_t i = 0; i < count; ++i) send_one(random, sink);
    }
    info.coverage.held_s["detail"] = 1.5;
    info.coverage.lost["overwritten_during_dump"] = 9;
    sink.end(info);
  }

 private:
  static void send_one(Random& random, EventSink& sink) {
    static constexpr std::array<std::string_view, 4> kWords{"", "aten::add", "naïve \"€\"\n", "f"};
    const auto word = [&random] { return kWords[random.below(kWords.size())]; };
    const auto ns = [&random] {
      return static_cast<std::int64_t>(random.any_size() % (1 << 30)) * frd::kTimeUnitNs;
    };
    std::vector<Frame> stack(random.below(4) == 0 ? random.below(5) : 0);
    for (Frame& frame : stack)
      frame = {word(), word(), static_cast<std::uint32_t>(random.below(3))};
    ArgsBuilder args;
    if (random.below(8) == 0) args.add("id", static_cast<std::int64_t>(random.any_size()));
    const std::int64_t start = kStartNs + ns();
    sink.event({static_cast<Category>(random.below(kCategories.size())),
                static_cast<Flags>(random.below(32)), static_cast<std::uint32_t>(random.any_size()),
                start, start + ns(), random.any_size(), word(), args.bytes(), stack});
  }

  std::size_t per_section_;
  RecordingInfo info_;
};

struct Salvage {
  Collected recording;
  bool warned;
};

// Nothing if the reader refuses the file.
std::optional<Salvage> salvage(std::string_view bytes) {
  try {
    frd::Reader reader(file_with(bytes));
    Collected recording = collect(reader);
    return Salvage{std::move(recording), !reader.warnings().empty()};
  } catch (const frd::FormatError&) {
    return std::nullopt;
  }
}

bool is_subsequence(const std::vector<KeptEvent>& part, const std::vector<KeptEvent>& whole) {
  auto next = whole.begin();
  return std::ranges::all_of(part, [&](const KeptEvent& event) {
    next = std::find(next, whole.end(), event);
    return next != whole.end() && (++next, true);
  });
}

TEST_CASE("frd: events come back as written, across blocks") {
  for (const std::size_t count : {std::size_t{0}, std::size_t{1}, frd::kMaxBlockEvents + 1}) {
    RandomEvents source(count);
    const std::optional<Salvage> read = salvage(dump_bytes(source));
    REQUIRE(read.has_value());
    CHECK_FALSE(read->warned);
    CHECK(read->recording.events == collect(source).events);
  }
}

TEST_CASE("frd: the header and the final coverage come back") {
  RandomEvents source(1);
  const RecordingInfo info = salvage(dump_bytes(source)).value().recording.info;
  CHECK(info.host == "host");
  CHECK(info.pid == 42);
  CHECK(info.end_ns == kEndNs);
  CHECK(info.trigger.kind == TriggerKind::kLatency);
  CHECK(info.trigger.subject.value().args == "id=7");
  CHECK(info.trigger.subject.value().unfinished);
  CHECK(info.threads.at(3) == "main");
  CHECK(info.sources.at("torch") == "on");
  CHECK(info.coverage.held_s.at("detail") == 1.5);
  CHECK(info.coverage.lost.at("overwritten_during_dump") == 9);
}

TEST_CASE("frd: a file cut short gives its first events and a warning") {
  RandomEvents source(20);
  const std::string bytes = dump_bytes(source);
  const std::vector<KeptEvent> all = collect(source).events;
  std::optional<std::size_t> most;
  for (std::size_t size = 0; size < bytes.size(); size += size + 40 < bytes.size() ? 17 : 1) {
    CAPTURE(size);
    const std::optional<Salvage> read = salvage(std::string_view(bytes).substr(0, size));
    if (!read) {
      REQUIRE_FALSE(most.has_value());  // only for want of a header
      continue;
    }
    const std::vector<KeptEvent>& events = read->recording.events;
    REQUIRE(read->warned);
    REQUIRE(events.size() >= most.value_or(0));
    REQUIRE(events.size() <= all.size());
    REQUIRE(std::equal(events.begin(), events.end(), all.begin()));
    most = events.size();
  }
  CHECK(most == all.size());
}

TEST_CASE("frd: damage never invents an event, nor drops one in silence") {
  RandomEvents source(20);
  const std::string bytes = dump_bytes(source);
  const std::vector<KeptEvent> all = collect(source).events;
  Random random(1);
  int partly_read = 0;
  for (int round = 0; round < kRounds; ++round) {
    CAPTURE(round);
    std::string damaged = bytes;
    for (auto hits = 1 + random.below(3); hits > 0; --hits) {
      damaged[random.below(damaged.size())] = static_cast<char>(random.next());
    }
    const std::optional<Salvage> read = salvage(damaged);
    if (!read) continue;
    const std::vector<KeptEvent>& events = read->recording.events;
    REQUIRE(is_subsequence(events, all));
    REQUIRE((read->warned || events.size() == all.size()));
    if (!events.empty() && events.size() < all.size()) ++partly_read;
  }
  CHECK(partly_read > 50);
}

// A checksum stops most damage before the decoder sees it.
TEST_CASE("frd: a damaged block in a sound frame is refused, or is safe to use") {
  RandomEvents source(20);
  const std::string bytes = dump_bytes(source);
  const FileDescriptor file = file_with(bytes);
  const frd::FrameReader frames(file.get());
  std::uint64_t offset = 0;
  frames.read(offset);
  const std::string header = bytes.substr(0, offset);
  const std::string block = frames.read(offset);
  Random random(2);
  int accepted = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::string damaged = block;
    damaged[random.below(damaged.size())] = static_cast<char>(random.any_size());
    const std::optional<Salvage> read = salvage(header + frd::compress_frame(damaged));
    REQUIRE(read.has_value());
    for (const KeptEvent& event : read->recording.events) REQUIRE(event.start_ns <= event.end_ns);
    if (!read->recording.events.empty()) ++accepted;
  }
  CHECK(accepted > 0);
  CHECK(accepted < kRounds);
}

TEST_CASE("frd: other files are refused") {
  CHECK_FALSE(salvage("").has_value());
  CHECK_FALSE(salvage(R"({"traceEvents":[]})").has_value());
  CHECK_FALSE(salvage(frd::compress_frame("not msgpack")).has_value());
}

}  // namespace
}  // namespace contprof::test
