// Stalls, overdue work, a peer's incident and pauses.
#include "triggers/monitor.h"

#include <unistd.h>

#include "dump/dump_folder.h"
#include "recorder/ring/span.h"
#include "tests/support/support.h"
#include "triggers/job/peer_watch.h"
#include "triggers/job/rank_link.h"
#include "triggers/rules/builtin_rules.h"

namespace contprof::test {
namespace {

// Open spans at made-up times, looked at every 100 ms.
struct Hangs {
  void begin(const std::string& name) {
    open.push_back({Category::kSpan,
                    kUnfinished,
                    false,
                    static_cast<std::uint32_t>(open.size()),
                    time,
                    time,
                    0,
                    name,
                    "",
                    {},
                    false,
                    time});
  }

  // What is dumped in that time.
  std::string run_for(double duration_s) {
    std::string dumped;
    for (const Ticks end = time + seconds(duration_s); time < end;) {
      time += ms(100);
      for (Activity& range : open) range.end = time;
      incidents.observe(time, open, {});
      if (incidents.due() > time) continue;
      const Incident incident = incidents.take(time).value();
      dumped += incident.rule->kind().name() + ":" + incident.subject.name + " ";
    }
    return dumped;
  }

  void add_stall_rule() {
    incidents.add_rule(
        1, std::make_shared<StuckRangeRule>(RuleTiming{seconds(4), 0, seconds(60)}, ""));
  }
  void add_latency_rule() {
    incidents.add_rule(2,
                       std::make_shared<SlowRangeRule>(RuleTiming{seconds(1), 0, seconds(60)}, ""));
  }
  bool is_overdue() const { return incidents.overdue(time, open).has_value(); }

  Incidents incidents;
  std::vector<Activity> open;
  Ticks time = seconds(1);
};

TEST_CASE_FIXTURE(Hangs, "stalls: one dump for a hang, its latency and what piles up behind it") {
  add_stall_rule();
  add_latency_rule();
  begin("request");
  CHECK(run_for(3.9) == "");
  CHECK(run_for(0.2) == "stall:request ");
  CHECK(run_for(50) == "");
  incidents.remove_rule(2);
  for (int i = 0; i < 10; ++i) {
    begin("request");
    CHECK(run_for(20) == "");
  }
  CHECK(incidents.suppressed() == 10);
  SUBCASE("the next comes after it has ended") { open.clear(); }
  SUBCASE("the next comes long after the last of the pile") { CHECK(run_for(41) == ""); }
  begin("request");
  CHECK(run_for(5) == "stall:request ");
}

TEST_CASE_FIXTURE(Hangs, "stalls: a hang that never ends does not hide one of another name") {
  add_stall_rule();
  begin("leaked");
  CHECK(run_for(5) == "stall:leaked ");
  begin("request 1");
  begin("request 2");
  CHECK(run_for(50) == "");
  CHECK(run_for(200) == "stall:request 1 ");
}

TEST_CASE_FIXTURE(Hangs, "join: a peer's short incident does not take a hang's first dump") {
  add_latency_rule();
  begin("request");
  run_for(2);
  CHECK(incidents.join(time, {time - seconds(1.5), time}).value().subject.name == "request");
  SUBCASE("it hangs") { CHECK(run_for(100) == "latency:request "); }
  SUBCASE("it ends") {
    run_for(0.5);
    open.clear();
    CHECK(run_for(100) == "");
  }
}

TEST_CASE_FIXTURE(Hangs, "join: a stall that a peer's dump shows is no new incident") {
  add_stall_rule();
  begin("request");
  run_for(3.8);
  SUBCASE("most of it") {
    CHECK_FALSE(incidents.join(time, {time - seconds(4), time}));
    CHECK(run_for(100) == "");
  }
  SUBCASE("a little of it") {
    CHECK_FALSE(incidents.join(time, {time - seconds(1), time}));
    CHECK(run_for(0.5) == "stall:request ");
  }
}

TEST_CASE_FIXTURE(Hangs, "overdue: past a limit though dumped already, but never excused time") {
  add_latency_rule();
  CHECK_FALSE(is_overdue());
  begin("request");
  incidents.exempt().begin(time);
  run_for(30);
  CHECK_FALSE(is_overdue());
  incidents.exempt().end(time);
  CHECK(run_for(30) == "latency:request ");
  CHECK(is_overdue());
}

TEST_CASE_FIXTURE(Hangs, "overdue: with no rule, ten seconds of running without progress") {
  begin("request");
  run_for(100);
  open[0].advanced = time;
  run_for(15);
  incidents.note_freeze({time - seconds(6), time});
  CHECK_FALSE(is_overdue());
  run_for(2);
  CHECK(is_overdue());
}

TEST_CASE_FIXTURE(Hangs, "pace: the next look is when open work would break a rule") {
  const Ticks began = time;
  const auto next = [this] { return incidents.next_breach(time, kNever, open); };
  add_latency_rule();
  add_stall_rule();
  CHECK(next() == kNever);
  begin("request");
  run_for(0.5);
  CHECK(next() == began + seconds(1) + 1);
  CHECK(incidents.next_breach(time, time + ms(100), open) == time + ms(100));
  incidents.exempt().begin(time);
  run_for(0.3);
  CHECK(next() == kNever);
  incidents.exempt().end(time);
  CHECK(next() == began + seconds(1) + ms(300) + 1);
  run_for(1);
  CHECK(next() == began + seconds(4) + 1);
}

TEST_CASE("pace: no work can begin and be late between two polls") {
  CHECK(calm_period({}) == seconds(1));
  CHECK(calm_period({.duration = ms(80)}) == ms(80));
  CHECK(calm_period({.duration = seconds(5)}) == ms(250));
  CHECK(calm_period({.quiet = ms(200)}) == ms(50));
  CHECK(calm_period({.quiet = seconds(32)}) == seconds(1));
  CHECK(alert_period({.duration = ms(80)}) == ms(20));
  CHECK(alert_period({.quiet = seconds(32)}) == ms(100));
}

TEST_CASE_FIXTURE(Hangs, "cooldown: a gap that lasts does not keep a hang from being over") {
  add_latency_rule();
  begin("request");
  CHECK(run_for(12) == "latency:request ");
  begin("ops not recorded");
  open.back().category = Category::kGap;
  open.erase(open.begin());
  run_for(2);
  begin("request");
  CHECK(run_for(12) == "latency:request ");
}

TEST_CASE("monitor: asks for stacks while a slow span is open, and reports it as overdue") {
  const TestRing ring;
  const TempDir folder;
  std::atomic<int> breaches{0};
  Archive archive({folder.path(), kMiB, 0600}, "");
  native_stacks::NativeStackCapture stack_capture;
  RankLink ranks(ring->view().control_block());
  PeerWatch peers(*ring.operator->(), folder.path());
  Dumper dumper({*ring.operator->(), folder.path(), {}, archive, stack_capture, ranks, peers});
  Monitor monitor(*ring.operator->(), dumper,
                  {[&] { ++breaches; }, [](Monitor&, Ticks) { return kNever; }});
  monitor.set_rules(1,
                    {std::make_shared<SlowRangeRule>(RuleTiming{ms(5), 0, seconds(60)}, "slow")});
  const OpenSpan span = begin_span("unrouted", {});
  usleep(20'000);
  CHECK_FALSE(monitor.overdue());
  relabel_span(span, "slow", {});
  CHECK(eventually([&] { return breaches.load() == 1; }));
  CHECK(monitor.overdue().value().subject.name == "slow");
  CHECK(monitor.join({now() - ms(1), now()}));
  end_span(span, "slow", {});
  monitor.finish();
  CHECK(dumper.finish_by(kNever));
  CHECK(folder.files(".frd").empty());
}

TEST_CASE("on_incident: a notice in the ring cannot name a file outside the dump folder") {
  static std::vector<std::string> called;
  incident_listener.store([](const std::string& path) { called.push_back(path); });
  const TestRing ring;
  ControlBlock& control_block = ring->view().control_block();
  IncidentReports reports(/*explains=*/true, "", "job");
  const std::string name = incident_file_name("host", id_text(1));
  for (const std::string folder : {"/secrets/", "/dumps/../secrets/", "/dumps2/", "", "/dumps/"}) {
    IncidentNotice notice{
        .id = random_id(), .to_report = 0, .to_call = 1, .cause = {}, .line = {}, .path = {}};
    notice.path = notice.path.of(folder + name);
    REQUIRE(control_block.incident_notice.post(notice));
    reports.poll(control_block, "/dumps");
  }
  incident_listener.store(nullptr);
  CHECK(called == std::vector{"/dumps/" + name});
}

TEST_CASE("pause: nothing new is recorded, and a step that spans it is unfinished") {
  const TestRing ring;
  ring->notices().set_threshold(0);
  const OpenSpan before = begin_span("before", {});
  record_step();
  ring->paused_until().store(kNever);
  end_span(begin_span("during", {}), "during", {});
  record_mark("during", {});
  record_counter("during", 1);
  record_observation("during", 1, {});
  end_span(before, "before", {});
  SUBCASE("with steps during it") {
    record_step();
    record_step();
  }
  SUBCASE("with none") {}
  ring->paused_until().store(now());
  record_step();
  const Collected recording = ring.read();
  CHECK(recording.count("during") == 0);
  CHECK((recording.only("before").flags & kUnfinished) == 0);
  CHECK(recording.count("step") == 2);
  CHECK(ring->notices().take_all().size() == 1);
}

}  // namespace
}  // namespace contprof::test
