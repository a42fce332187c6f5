// The public C++ API, from start() to the dump on disk.
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <thread>

#include "contprof/contprof.h"
#include "tests/support/support.h"

namespace contprof::test {
namespace {

#ifdef __SANITIZE_THREAD__
constexpr bool kThreadsWorkAfterFork = false;
#else
constexpr bool kThreadsWorkAfterFork = true;
#endif

// Keeps rings and dumps in a folder of its own, and stops the recorder in the end.
struct Recorder {
  Recorder() = default;
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() { stop(); }

  void start(Settings settings = {}) const {
    settings.insert({{"buffer", "1MiB"}, {"ring_dir", folder.path()}, {"dump_dir", folder.path()}});
    settings.insert({"counters", "off"});  // most tests count every event
    settings.insert({"explain", "off"});   // its child would outlive the folder
    contprof::start(settings);
  }
  std::vector<std::string> dumps() const { return folder.files(".frd"); }
  Collected only_dump() const {
    REQUIRE(dumps().size() == 1);
    return read_dump(dumps()[0]);
  }
  bool gets_a_dump() const {
    return eventually([this] { return !dumps().empty(); });
  }

  TempDir folder;
};

Collected dump_now() { return read_dump(dump().value()); }
bool is_running() { return stats().find(R"("running":true)") != std::string::npos; }

// Threads that run `body` over and over while this lives.
class Busy {
 public:
  Busy(int threads, const std::function<void()>& body) {
    for (int i = 0; i < threads; ++i) {
      threads_.emplace_back([body](const std::stop_token& token) {
        while (!token.stop_requested()) body();
      });
    }
  }

 private:
  std::vector<std::jthread> threads_;
};

void write_everything() {
  const Span span("busy", {{"id", 7}});
  step();
  mark("mark");
  counter("depth", 3);
}

TEST_CASE_FIXTURE(Recorder, "api: before start() nothing happens") {
  Span early("early");
  mark("early");
  CHECK_FALSE(is_running());
  CHECK_FALSE(dump().has_value());
  start();
  early.end();
  CHECK(dump_now().events.empty());
}

TEST_CASE_FIXTURE(Recorder, "api: a dump has every kind of event, and is private") {
  start();
  { const Span span("request", {{"id", "abc"}, {"tokens", 12}}); }
  observe("ttft", 812);
  mark("reload");
  counter("depth", 7);
  step();
  const std::string path = dump("why").value();
  const Collected recording = read_dump(path);
  CHECK(recording.info.trigger.kind == TriggerKind::kCall);
  CHECK(recording.info.trigger.reason == "why");
  CHECK(describe_args(recording.only("request").args) == "id=abc tokens=12");
  CHECK(recording.only("ttft").end_ns - recording.only("ttft").start_ns ==
        doctest::Approx(812e6).epsilon(1e-3));
  CHECK(recording.only("reload").category == Category::kMark);
  CHECK(describe_args(recording.only("depth").args) == "value=7");
  CHECK(recording.only("step").section == Section::kOpen);
  CHECK(recording.lost() == 0);
  struct stat status {};
  REQUIRE(stat(path.c_str(), &status) == 0);
  CHECK((status.st_mode & 0777) == 0600);
}

TEST_CASE_FIXTURE(Recorder, "api: values that make no sense are counted, not recorded") {
  start();
  observe("bad", std::nan(""));
  observe("bad", -1);
  observe("bad", HUGE_VAL);
  const Collected recording = dump_now();
  CHECK(recording.events.empty());
  CHECK(recording.lost("bad_value") == 3);
}

TEST_CASE_FIXTURE(Recorder, "api: a span can move, end twice and outlive its long text") {
  start();
  Span moved("replaced");
  {
    Span span(std::string(400, 'n'), {{"text", std::string(250, 'a')}});
    moved = std::move(span);
  }
  on_another_thread([&] { moved.end(); });
  moved.end();
  const Collected recording = dump_now();
  CHECK(recording.events.size() == 2);
  CHECK((recording.only("replaced").flags & kUnfinished) == 0);
  CHECK(recording.only(std::string(400, 'n')).args.ends_with(std::string(250, 'a')));
}

TEST_CASE_FIXTURE(Recorder, "api: start() again begins afresh only for new options that work") {
  start();
  trigger_on({.latency_ms = 500});
  mark("first");
  start();
  CHECK_THROWS_AS(start({{"window", "soon"}}), std::invalid_argument);
  CHECK_THROWS_AS(start({{"ring_dir", "/dev/null/rings"}}), std::system_error);
  CHECK(dump_now().count("first") == 1);
  start({{"window", "1m"}});
  CHECK(dump_now().count("first") == 0);
  CHECK(folder.files(".ring").size() == 1);
  observe("the rule is kept", 600);
  stop();
  CHECK(dumps().size() == 3);
  CHECK(folder.files(".ring").empty());
}

TEST_CASE_FIXTURE(Recorder, "api: a dump that cannot be written is counted") {
  start({{"dump_dir", "/dev/null/dumps"}});
  CHECK_FALSE(dump().has_value());
  CHECK(stats().find(R"("failed":1)") != std::string::npos);
}

TEST_CASE_FIXTURE(Recorder, "triggers: a slow span gives one dump, with itself as the subject") {
  start();
  trigger_on({.latency_ms = 5, .after_s = 0, .cooldown_s = 0});
  {
    const Span span("slow", {{"id", 7}});
    usleep(50'000);
  }
  CHECK(gets_a_dump());
  stop();
  const Collected recording = only_dump();
  CHECK(recording.info.trigger.kind == TriggerKind::kLatency);
  CHECK(recording.info.trigger.subject.value().args == "id=7");
  CHECK(recording.count("slow") == 1);
}

TEST_CASE_FIXTURE(Recorder, "triggers: a span that does not advance is a stall") {
  start();
  trigger_on({.stall_s = 0.1});
  const Span span("stuck");
  CHECK(gets_a_dump());
  stop();
  CHECK(only_dump().info.trigger.kind == TriggerKind::kStall);
}

TEST_CASE_FIXTURE(Recorder, "triggers: an outlier needs no limit") {
  start();
  trigger_on({.outliers = 3});
  for (int i = 0; i < 30; ++i) observe("decode", 20);
  observe("decode", 70);
  stop();
  CHECK(only_dump().info.trigger.subject.value().limit_ms == doctest::Approx(60));
}

TEST_CASE_FIXTURE(Recorder, "triggers: neither an excused span nor a removed rule dumps") {
  start();
  const TriggerHandle rule = trigger_on({.latency_ms = 1});
  {
    const ExpectSlow add_exemption;
    const Span span("checkpoint");
    usleep(30'000);
  }
  rule.remove();
  observe("late", 5000);
  stop();
  CHECK(dumps().empty());
}

TEST_CASE_FIXTURE(Recorder, "triggers: the signal dumps, and the program's handler is kept") {
  static std::atomic<int> calls;
  calls = 0;
  const auto handler = +[](int) { ++calls; };
  const auto original = std::signal(SIGUSR2, handler);
  start();
  CHECK(std::raise(SIGUSR2) == 0);
  CHECK(gets_a_dump());
  stop();
  CHECK(only_dump().info.trigger.kind == TriggerKind::kSignal);
  CHECK(calls.load() == 1);
  CHECK((std::signal(SIGUSR2, original) == handler));
}

TEST_CASE_FIXTURE(Recorder, "exit: a breach just before it still leaves its dump, and no ring") {
  CHECK(succeeds_in_child([this]() -> bool {
    start({{"latency_ms", "500"}, {"after_s", "3600"}});
    observe("last", 600);
    std::exit(0);
  }));
  CHECK(only_dump().count("last") == 1);
  CHECK(folder.files(".ring").empty());
}

TEST_CASE_FIXTURE(Recorder, "lifecycle: starts and stops while threads write, dump and ask") {
  {
    std::atomic<int> names{0};
    const Busy writers(2, write_everything);
    const Busy namer(1, [&names] { mark(std::to_string(++names)); });
    const Busy asker(1, [] {
      const ExpectSlow add_exemption;
      static_cast<void>(stats());
      std::this_thread::yield();
    });
    for (int round = 0; round < 20; ++round) {
      start({{"window", round % 2 == 0 ? "1m" : "2m"}, {"counters", "on"}});
      if (round % 5 == 0) {
        const Collected recording = dump_now();
        CHECK(recording.lost("no_thread_slot") == 0);
      }
      if (round % 10 == 2) {
        const std::jthread racing_dump([] { dump(); });
        stop();
      } else if (round % 3 == 0) {
        stop();
      }
    }
    stop();
  }
  CHECK(folder.files(".ring").empty());
  CHECK(folder.files().size() == dumps().size());  // no half-written file is left
}

TEST_CASE_FIXTURE(Recorder, "fork: an idle child takes no ring, and leaves its parent's alone") {
  start();
  Span inherited("inherited");
  {
    const Busy writers(2, write_everything);
    for (int round = 0; round < 10; ++round) {
      CHECK(succeeds_in_child([&] {
        inherited.end();
        const bool had_ring = current_ring() != nullptr;
        stop();
        mark("child");
        return !had_ring && !is_recording() && std::raise(SIGUSR2) == 0;
      }));
    }
  }
  CHECK(folder.files(".ring").size() == 1);
  const Collected recording = dump_now();
  CHECK(recording.only("inherited").section == Section::kOpen);
  CHECK(recording.count("child") == 0);
  // The children pass their signals on, so the parent may have dumped for those too.
  for (const std::string& path : dumps())
    CHECK(read_dump(path).info.pid == static_cast<std::uint32_t>(getpid()));
}

TEST_CASE_FIXTURE(Recorder, "fork: a child's first event gives it a ring of its own" *
                                doctest::skip(!kThreadsWorkAfterFork)) {
  start();
  Span inherited("inherited");
  // Older sanitizers' allocators deadlock in a child if another thread was inside them.
  CHECK(unlink(dump().value().c_str()) == 0);
  usleep(50'000);
  CHECK(succeeds_in_child([&] {
    mark("child");
    inherited.end();
    const bool dumped = dump().has_value();
    stop();
    return dumped;
  }));
  REQUIRE(eventually([this] { return dumps().size() == 2; }));
  for (const std::string& path : dumps()) {
    if (path.ends_with("-peer.frd")) CHECK(unlink(path.c_str()) == 0);
  }
  const Collected recording = only_dump();
  CHECK(recording.info.pid != static_cast<std::uint32_t>(getpid()));
  CHECK(recording.events.size() == 1);
  CHECK(recording.count("child") == 1);
}

}  // namespace
}  // namespace contprof::test
