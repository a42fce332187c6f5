// The summary's view of threads.
#include <algorithm>

#include "fr_dump/analysis/summary/summary.h"
#include "fr_dump/input/frd/reader.h"
#include "recorder/args.h"
#include "tests/support/support.h"

namespace contprof::test::threads {
namespace {

using namespace std::string_view_literals;
using summary::Summary;
using summary::ThreadView;
using Labels = std::vector<std::string>;

constexpr std::int64_t at(double seconds) {
  return 1'700'000'000'000'000'000 + static_cast<std::int64_t>(seconds * 1000) * 1'000'000;
}

// A recording that ends at 100 s.
class Story final : public EventSource {
 public:
  explicit Story(const TriggerKind& kind) {
    info.end_ns = info.trigger.time_ns = at(100);
    info.trigger.kind = kind;
  }

  void slow(std::uint32_t tid, double start, double end, double limit_s) {
    info.trigger.subject = {"span",    "request", "",         tid,
                            at(start), at(end),   end == 100, limit_s * 1e3};
    range(tid, "request", start, end);
  }
  void range(std::uint32_t tid, std::string_view name, double start, double end) {
    add({Category::kSpan,
         end == 100 ? kUnfinished : Flags{0},
         tid,
         at(start),
         at(end),
         0,
         name,
         {},
         {}});
  }
  void sample(std::uint32_t tid, Frame frame, double start, double end, Flags flags = 0) {
    add({Category::kSample, flags, tid, at(start), at(end), 1, {}, {}, {}},
        {{"main", "/app.py", 1}, frame});
  }
  void capture(std::uint32_t tid, double time, std::vector<Frame> stack) {
    add({Category::kNativeStack, 0, tid, at(time), at(time), 0, {}, args_.bytes(), {}},
        std::move(stack));
  }
  void add(const Event& event, std::vector<Frame> stack = {}) {
    events_.emplace_back(event, std::move(stack));
  }

  Summary summary() {
    frd::Reader reader(file_with(dump_bytes(*this)));
    return summary::summarize(reader);
  }
  std::vector<ThreadView> threads() { return summary().at_trouble.threads; }

  RecordingInfo info;

 private:
  void read(EventSink& sink) override {
    sink.begin(info);
    sink.section(Section::kOverview);
    for (auto& [event, stack] : events_) {
      event.stack = stack;
      sink.event(event);
    }
    sink.end(info);
  }

  ArgsBuilder args_ = ArgsBuilder().add("thread", "pool"sv).add("state", "sleeping"sv);
  std::vector<std::pair<Event, std::vector<Frame>>> events_;
};

std::string text_of(const Summary& summary) {
  Page page(/*has_colour=*/false);
  add_summary(page, summary, "dump");
  return page.take();
}

constexpr Frame kStuck{"stuck", "/app.py", 7};
constexpr Frame kLater{"later", "/app.py", 9};

TEST_CASE("threads: they are shown as they were at the capture during the breach") {
  Story story(TriggerKind::kLatency);
  story.slow(2, 90, 98, 3);
  story.range(2, "over", 90.5, 91);
  story.range(2, "inner", 92, 97);
  story.sample(1, kLater, 80, 100);
  story.sample(2, kStuck, 92, 93);
  story.sample(2, kStuck, 93, 97, kHoldsGil);
  story.sample(2, kLater, 97, 100);
  story.capture(2, 94, {{"during", "/lib.so"}});
  story.capture(2, 100, {{"after", "/lib.so"}});

  const std::vector<ThreadView> threads = story.threads();
  REQUIRE(threads.size() == 2);
  const ThreadView& first = threads[0];
  CHECK((first.tid == 2 && first.in_trouble && first.holds_gil));
  CHECK(first.python == Labels{"stuck (app.py:7)", "main (app.py:1)"});
  CHECK(first.there_ms == 2000);
  CHECK(labels_of(first.native) == Labels{"during (lib.so)"});
  REQUIRE(first.open.size() == 2);
  CHECK((first.open[0].name == "request" && first.open[0].ms == 4000));
  CHECK(first.open[1].name == "inner");
}

TEST_CASE("threads: without a capture, a range that ended is shown as it passed its limit") {
  Story story(TriggerKind::kLatency);
  story.slow(2, 90, 98, 3);
  story.sample(2, kStuck, 90, 97);
  story.sample(2, kLater, 97, 100);
  story.capture(2, 100, {{"after", "/lib.so"}});
  CHECK(story.summary().at_trouble.time_ns == at(93));
  CHECK(story.threads().at(0).python.at(0) == "stuck (app.py:7)");
  CHECK(story.threads().at(0).native.empty());
}

TEST_CASE("threads: a peer's are shown as they were when the trouble was noticed") {
  Story story(TriggerKind::kPeer);
  story.info.trigger.time_ns = at(95);
  story.capture(2, 50, {{"before", "/lib.so"}});
  story.capture(2, 95.5, {{"during", "/lib.so"}});
  story.capture(2, 100, {{"after", "/lib.so"}});
  CHECK(labels_of(story.threads().at(0).native) == Labels{"during (lib.so)"});
}

TEST_CASE("threads: only from outside can a live thread's last sample be old") {
  for (const bool from_outside : {false, true}) {
    Story story(from_outside ? TriggerKind::kExternal : TriggerKind::kCall);
    story.sample(1, kLater, 99, 100);
    story.sample(2, kStuck, 50, 85);
    story.sample(3, kStuck, 89.5, 90);  // the sampler would have written again long ago
    const std::vector<ThreadView> threads = story.threads();
    REQUIRE(threads.size() == (from_outside ? 2 : 1));
    CHECK(threads.back().there_ms == (from_outside ? 50'000 : 1000));
  }
}

TEST_CASE("threads: what is older than the moment says so, or is left out") {
  Story story(TriggerKind::kExternal);
  story.sample(1, kStuck, 10, 40);
  story.sample(2, kStuck, 30, 40);
  story.capture(1, 20, {{"wait", "/lib.so"}});
  story.capture(2, 20, {{"wait", "/lib.so"}});
  for (const ThreadView& thread : story.threads()) {
    CHECK(thread.python_age_ms == 60'000);
    CHECK(thread.native.empty() == (thread.tid == 2));
    CHECK(thread.native_age_ms == (thread.tid == 1 ? 80'000 : 0));
  }
  CHECK(story.threads().size() == 2);
}

TEST_CASE("threads: a crashed thread comes first, without the interpreter and the handlers") {
  Story story(TriggerKind::kCrash);
  story.info.trigger.tid = 2;
  const auto libc = [](std::string_view name) { return Frame{name, "/lib/libc.so.6"}; };
  const auto python = [](std::string_view name) { return Frame{name, "/bin/python3.11"}; };
  story.capture(1, 100, {{"idle", "/lib.so"}});
  story.capture(2, 100,
                {libc("clone"),
                 python("run"),
                 python("_PyEval_EvalFrameDefault"),
                 python("call"),
                 {"fault", "/lib.so"},
                 libc("<signal>"),
                 python("faulthandler"),
                 libc("raise"),
                 libc("<signal>"),
                 {"handler", "/_native.so"}});
  const ThreadView first = story.threads().at(0);
  CHECK((first.tid == 2 && first.in_trouble && first.name == "pool"));
  CHECK(labels_of(first.native) ==
        Labels{"<signal> (libc.so.6)", "fault (lib.so)", "call (python3.11)", "[interpreter]"});
}

TEST_CASE("threads: an uncaught exception is shown with its traceback") {
  Story story(TriggerKind::kCrash);
  story.info.trigger.tid = 2;
  story.sample(1, kLater, 99, 100, kHoldsGil);
  story.sample(2, kLater, 99, 100);
  story.add({Category::kMark, 0, 2, at(100), at(100), 0, "uncaught exception", {}, {}}, {kStuck});
  CHECK(story.threads().at(0).tid == 2);
  const std::string text = text_of(story.summary());
  CHECK(text.find("Uncaught exception on thread 2") < text.find("stuck (app.py:7)"));
  CHECK(text.find("stuck (app.py:7)") < text.find("Threads at the end"));
}

TEST_CASE("threads: among thousands, the stuck ones are on the first screen") {
  Story story(TriggerKind::kStall);
  story.slow(5000, 90, 100, 3);
  for (std::uint32_t tid = 1; tid < 10'000; ++tid) {
    if (tid != 5000)
      story.sample(tid, {"wait", "/threading.py", tid % 50}, 0, tid < 9000 ? 50 : 100);
  }
  story.sample(5000, kStuck, 90, 100);
  story.sample(10'000, kLater, 90, 100);
  for (int i = 0; i < 1000; ++i) story.range(5000, "task", 91, 100);

  const Summary summary = story.summary();
  CHECK(summary.at_trouble.threads.size() == 1002);
  CHECK(summary.at_trouble.threads.back().group == 51);
  CHECK(summary.at_trouble.threads.front().open_count == 1001);
  const std::string text = text_of(summary);
  const auto line_of = [&text](std::string_view part) {
    return std::ranges::count(text.substr(0, text.find(part)), '\n');
  };
  CHECK(line_of("stuck (app.py:7)") < 20);
  CHECK(line_of("later (app.py:9)") < 20);
  CHECK(line_of("and 19 like it") < 20);
  CHECK(std::ranges::count(text, '\n') < 100);
}

}  // namespace
}  // namespace contprof::test::threads
