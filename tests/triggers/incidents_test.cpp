// When slow ranges become dumps. All times are made up.
#include "triggers/rules/incidents.h"

#include "tests/support/support.h"
#include "triggers/rules/builtin_rules.h"

namespace contprof::test {
namespace {

// Plays the monitor's part: every 100 ms it shows the rules what is open and what has ended.
class Timeline {
 public:
  struct Dump {
    double at_s;
    Incident incident;
  };

  // A limit of 500 ms, and a dump 1 s after the end.
  explicit Timeline(double cooldown_s = 60, const std::string& pattern = {}) {
    add_rule(1, cooldown_s, pattern);
  }

  void add_rule(RuleId id, double cooldown_s, const std::string& pattern) {
    const RuleTiming timing{ms(500), seconds(1), seconds(cooldown_s)};
    incidents.add_rule(id, std::make_shared<SlowRangeRule>(timing, pattern));
  }

  Activity& add(const std::string& name, double start_s, double end_s,
                Category category = Category::kSpan) {
    const auto tid = static_cast<std::uint32_t>(ranges_.size());
    return ranges_.emplace_back(
        Activity{category, 0, false, tid, seconds(start_s), seconds(end_s), 0, name, ""});
  }

  // The subjects of all dumps so far.
  std::string run_until(double end_s) {
    for (; time_ < seconds(end_s); time_ += kPoll) {
      std::vector<Activity> open;
      std::vector<Activity> ended;
      for (Activity range : ranges_) {
        if (std::min(range.end, time_) - range.start < incidents.shortest_limit()) continue;
        if (range.end > time_) {
          range.end = time_;
          range.flags |= kUnfinished;
          open.push_back(range);
        } else if (range.end > time_ - kPoll && !drops_notices) {
          ended.push_back(range);
        }
      }
      incidents.observe(time_, open, ended);
      if (incidents.due() <= time_) dumps.push_back({to_seconds(time_), *incidents.take(time_)});
    }
    std::string subjects;
    for (const Dump& dump : dumps) {
      subjects += (subjects.empty() ? "" : " ") + dump.incident.subject.name;
    }
    return subjects;
  }

  Incidents incidents;
  std::vector<Dump> dumps;
  bool drops_notices = false;

 private:
  static constexpr Ticks kPoll = seconds(1) / 10;

  std::vector<Activity> ranges_;
  Ticks time_ = 0;
};

TEST_CASE("incidents: a rule fires while the span is open, and dumps after its end") {
  Timeline timeline;
  timeline.add("at the limit", 0, 0.5);
  timeline.add("slow", 1, 4);
  REQUIRE(timeline.run_until(20) == "slow");
  const auto& [at_s, incident] = timeline.dumps[0];
  CHECK(to_seconds(incident.fired_at) == doctest::Approx(1.6));
  CHECK(at_s == doctest::Approx(5));
  CHECK_FALSE(incident.subject.is_open());
}

TEST_CASE("incidents: a hang gives one dump, after a bounded wait") {
  Timeline timeline(/*cooldown_s=*/0);
  timeline.add("hang", 1, 200);
  REQUIRE(timeline.run_until(210) == "hang");
  CHECK(timeline.dumps[0].at_s == doctest::Approx(1.6 + to_seconds(kLongestWait)));
  CHECK(timeline.dumps[0].incident.subject.is_open());
}

TEST_CASE("incidents: breaches that overlap give one dump, of the outermost") {
  Timeline timeline(/*cooldown_s=*/0);
  timeline.add("outer", 1, 3);
  timeline.add("inner", 1.5, 2.5);
  timeline.add("neighbour", 2, 3.5);
  REQUIRE(timeline.run_until(20) == "outer");
  CHECK(timeline.dumps[0].incident.merged == 2);
}

TEST_CASE("incidents: a latency reported later for the same trouble gives no second dump") {
  Timeline timeline(/*cooldown_s=*/0);
  timeline.add("stall", 1, 4);
  timeline.run_until(5.05);
  const Activity ttft = timeline.add("ttft", 0.9, 4.1, Category::kObservation);
  timeline.incidents.observe(seconds(5.1), {}, {ttft});
  CHECK(timeline.run_until(20) == "stall");
}

TEST_CASE("incidents: a subject whose notice was dropped is not taken for a hang") {
  Timeline timeline;
  timeline.drops_notices = true;
  timeline.add("slow", 1, 3);
  REQUIRE(timeline.run_until(5) == "slow");
  CHECK_FALSE(timeline.dumps[0].incident.subject.is_open());
}

TEST_CASE("incidents: a breach still dumps if its rule is removed meanwhile") {
  Timeline timeline;
  timeline.add("before", 1, 3);
  timeline.add("after", 100, 103);
  timeline.run_until(2);
  timeline.incidents.remove_rule(1);
  CHECK(timeline.run_until(120) == "before");
  CHECK(timeline.incidents.shortest_limit() == kNever);
}

TEST_CASE("rules: nested ops, NVTX ranges and the step left open are not watched") {
  Timeline timeline(/*cooldown_s=*/0);
  timeline.add("inner", 1, 2, Category::kOp).inside_torch = true;
  timeline.add("nvtx", 4, 6, Category::kNvtx);
  timeline.add("outermost", 10, 11, Category::kOp);
  timeline.add("slow-step", 20, 21, Category::kStep);
  timeline.add("last-step", 30, 1000, Category::kStep);
  CHECK(timeline.run_until(100) == "outermost slow-step");
}

TEST_CASE("rules: a pattern watches what it matches, at any depth") {
  Timeline timeline(/*cooldown_s=*/0, "decode*");
  timeline.add_rule(2, 0, "layer[0]");
  timeline.add("prefill", 1, 2);
  timeline.add("decode_7", 10, 11, Category::kOp).inside_torch = true;
  timeline.add("layer[0]", 20, 21);
  CHECK(timeline.run_until(30) == "decode_7 layer[0]");
}

TEST_CASE("cooldown: it holds breaches back, and the next dump says how many") {
  Timeline timeline;
  for (const double start_s : {1, 20, 40, 70}) timeline.add("slow", start_s, start_s + 1);
  REQUIRE(timeline.run_until(80) == "slow slow");
  CHECK(timeline.dumps[1].incident.suppressed == 2);
  CHECK(timeline.incidents.suppressed() == 2);
}

TEST_CASE("cooldown: it is per rule") {
  Timeline timeline(60, "a");
  timeline.add_rule(2, 60, "b");
  timeline.add("a", 1, 2);
  timeline.add("b", 10, 11);
  timeline.add("a", 20, 21);
  CHECK(timeline.run_until(30) == "a b");
}

TEST_CASE("cooldown: a much worse breach still dumps, and sets the new bar") {
  Timeline timeline;
  timeline.add("first", 1, 2);
  timeline.add("worse", 10, 13);
  timeline.add("much-worse", 20, 26);
  timeline.add("the-same", 30, 36);
  CHECK(timeline.run_until(50) == "first much-worse");
}

TEST_CASE("cooldown: a hang still dumps, but not each request that piles up behind it") {
  Timeline timeline(/*cooldown_s=*/3600);
  timeline.add("slow", 1, 9);
  timeline.add("hang", 20, 1000);
  timeline.add("behind", 35, 1000);
  REQUIRE(timeline.run_until(70) == "slow hang");
  CHECK(timeline.dumps[1].at_s == doctest::Approx(20.5 + to_seconds(kLongestWait)));
}

TEST_CASE("cooldown: it does not hold back a second hang, once the first is over") {
  Timeline timeline(/*cooldown_s=*/3600);
  timeline.add("first", 1, 30);
  timeline.add("behind", 15, 30.5);
  timeline.add("second", 40, 1000);
  CHECK(timeline.run_until(55) == "first second");
}

TEST_CASE("cooldown: it doubles while most spans breach, and recovers") {
  Cooldown cooldown(seconds(10));
  cooldown.note_dump(0, seconds(1), false);
  const auto admits_at = [&](double time_s) {
    return cooldown.admits(seconds(time_s), seconds(1), false);
  };
  CHECK_FALSE(cooldown.note_baseline(5, 5));  // too few to tell
  for (const double quiet_s : {20, 40, 80}) {
    CHECK(cooldown.note_baseline(100, 90));
    CHECK_FALSE(admits_at(quiet_s - 1));
    CHECK(admits_at(quiet_s));
  }
  CHECK(cooldown.admits(seconds(1), seconds(5), false));
  for (int i = 0; i < 100; ++i) cooldown.note_baseline(100, 90);
  CHECK(admits_at(3600));
  CHECK_FALSE(cooldown.note_baseline(100, 10));
  CHECK(admits_at(10));
}

TEST_CASE("cooldown: backing off is announced once") {
  Timeline timeline;
  CHECK(timeline.incidents.note_baseline(1, 100, 90));
  CHECK_FALSE(timeline.incidents.note_baseline(1, 100, 90));
  CHECK_FALSE(timeline.incidents.note_baseline(99, 100, 90));
}

TEST_CASE("exempt intervals: only the time outside expect_slow counts") {
  Timeline timeline(/*cooldown_s=*/0);
  timeline.add("checkpoint", 1, 30.2);
  timeline.add("slow-anyway", 25, 32);
  ExemptIntervals& exempt = timeline.incidents.exempt();
  exempt.begin(seconds(1.1));
  CHECK(timeline.run_until(30).empty());
  exempt.end(seconds(30));
  CHECK(timeline.run_until(40) == "slow-anyway");
}

TEST_CASE("exempt intervals: nested and unbalanced calls agree with counting tick by tick") {
  Random random(1);
  for (int round = 0; round < 300; ++round) {
    constexpr Ticks kLength = 60;
    const auto interval = [&random] {
      const auto start = static_cast<Ticks>(random.below(kLength));
      return Interval{start, start + static_cast<Ticks>(random.below(kLength - start))};
    };
    const Interval range = interval();
    const Interval also = interval();
    ExemptIntervals exempt;
    int depth = 0;
    Ticks counted_time = 0;
    for (Ticks time = 0; time < kLength; ++time) {
      const std::uint64_t move = random.below(8);
      if (move == 0) {
        exempt.begin(time);
        ++depth;
      } else if (move <= 2) {
        exempt.end(time);
        depth = std::max(depth - 1, 0);
      }
      const auto within = [time](Interval span) { return span.start <= time && time < span.end; };
      if (depth == 0 && within(range) && !within(also)) ++counted_time;
    }
    REQUIRE(exempt.counted_time(range, {also}) == counted_time);
  }
}

}  // namespace
}  // namespace contprof::test
