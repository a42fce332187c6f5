// These check the model against slow and plain ways of working out the same.
#include <doctest/doctest.h>

#include <bitset>

#include "fr_dump/analysis/explain/common/wait_graph.h"
#include "fr_dump/model/conventions.h"
#include "fr_dump/model/coverage.h"
#include "fr_dump/model/gpu_links.h"
#include "fr_dump/model/job_clock.h"
#include "fr_dump/model/slice_stream.h"
#include "fr_dump/model/stack_table.h"
#include "fr_dump/model/totals_by_name.h"
#include "fr_dump/model/wording.h"
#include "tests/support/support.h"

namespace contprof::test {
namespace {

constexpr int kSpan = 60;
using Moments = std::bitset<kSpan>;  // a bit for each nanosecond

Moments moments_of(std::span<const Period> periods) {
  Moments moments;
  for (const Period time : periods) {
    for (std::int64_t ns = time.begin_ns; ns < time.end_ns; ++ns) moments.set(ns);
  }
  return moments;
}

Period any_period(Random& random, Period within, std::uint64_t longest) {
  const std::int64_t begin = within.begin_ns + random.below(within.ns());
  return {begin, std::min<std::int64_t>(begin + 1 + random.below(longest), within.end_ns)};
}

IntervalSet any_set(Random& random) {
  IntervalSet set;
  for (std::uint64_t i = random.below(8); i > 0; --i) set.add(any_period(random, {0, kSpan}, 12));
  const Moments before = moments_of(set.items);
  set.normalize();
  REQUIRE(moments_of(set.items) == before);
  return set;
}

TEST_CASE("interval sets agree with sets of moments") {
  Random random(1);
  for (int round = 0; round < 500; ++round) {
    const IntervalSet a = any_set(random);
    const IntervalSet b = any_set(random);
    const Period time = any_period(random, {0, kSpan}, 20);
    const Moments of_a = moments_of(a.items);
    const Moments of_time = moments_of({&time, 1});
    REQUIRE(std::ranges::adjacent_find(a.items, &Period::meets) == a.items.end());
    REQUIRE(moments_of(a.within(b).items) == (of_a & moments_of(b.items)));
    REQUIRE(moments_of(a.without(b).items) == (of_a & ~moments_of(b.items)));
    REQUIRE(a.ns_within(time) == (of_a & of_time).count());
    REQUIRE(a.covers(time) == ((of_a & of_time) == of_time));
    REQUIRE(a.meets(time) == (of_a & (of_time | of_time << 1 | of_time >> 1)).any());
    REQUIRE((a.at(time.begin_ns) != nullptr) == of_a[time.begin_ns]);
  }
}

TEST_CASE("a cut's parts divide its range by what each lane holds") {
  Random random(2);
  for (int round = 0; round < 200; ++round) {
    Coverage coverage{any_period(random, {0, kSpan}, kSpan), {any_set(random), any_set(random)}};
    const Moments overview = moments_of(coverage.lanes[0].items);
    const Moments detail = moments_of(coverage.lanes[1].items);
    coverage.normalize();
    std::int64_t ns = coverage.range.begin_ns;
    for (const auto& [time, held] : coverage.parts()) {
      REQUIRE(time.begin_ns == ns);
      for (; ns < time.end_ns; ++ns) REQUIRE(index_of(held) == overview[ns] + 2 * detail[ns]);
    }
    REQUIRE(ns == coverage.range.end_ns);
    REQUIRE(moments_of(coverage.complete().items) ==
            (overview & detail & moments_of({&coverage.range, 1})));
  }
}

TEST_CASE("a dump's lanes are complete for as long as its header says") {
  RecordingInfo info;
  info.end_ns = 10 * kSecondNs;
  CHECK(Coverage::of(info).complete().ms() == 10'000);
  info.coverage.held_s = {{"overview", 4}, {"detail", 1}};
  CHECK(Coverage::of(info).range.ms() == 10'000);  // an observation can begin before the recorder
  info.coverage.lost["overwritten_during_dump"] = 1;
  const Coverage coverage = Coverage::of(info);
  CHECK(coverage.range.ms() == 4000);
  CHECK(coverage.complete().ms() == 1000);
  CHECK(coverage.has_detail_for({9 * kSecondNs, 11 * kSecondNs}));
  CHECK_FALSE(coverage.has_detail_for({8 * kSecondNs, 10 * kSecondNs}));
}

struct NumberedSlice : Slice {
  int number = 0;
};
struct KnownSlice {
  NumberedSlice slice;
  int parent;
  std::int64_t self_ns;
};

// Children may touch each other, and may have their parent's very times.
void add_children(Random& random, std::uint32_t tid, Period time, int parent, int depth,
                  std::vector<KnownSlice>& all) {
  while (depth < 5 && time.ns() > 0 && random.below(4) != 0) {
    const Period child = random.below(4) == 0 ? time : any_period(random, time, 400);
    const int number = static_cast<int>(all.size());
    all.push_back({{{child, depth, tid}, number}, parent, child.ns()});
    if (parent >= 0) all[parent].self_ns -= child.ns();
    add_children(random, tid, child, number, depth + 1, all);
    time.begin_ns = child.end_ns;
  }
}

TEST_CASE("a slice stream finds each slice's parent and self time, in whatever order they come") {
  Random random(3);
  for (int round = 0; round < 40; ++round) {
    std::vector<KnownSlice> all;
    for (std::uint32_t tid = 1; tid < 5; ++tid) add_children(random, tid, {0, 1000}, -1, 0, all);
    std::vector<KnownSlice> shuffled = all;
    for (std::size_t i = shuffled.size(); i > 1; --i)
      std::swap(shuffled[i - 1], shuffled[random.below(i)]);
    SliceStream<NumberedSlice> stream({.memory_bytes = 512});
    for (const KnownSlice& known : shuffled) stream.add(known.slice);
    const auto innermost = [&] {
      return stream.innermost() != nullptr ? stream.innermost()->number : -1;
    };
    std::size_t ended = 0;
    stream.drain(
        [&](const NumberedSlice& slice) { REQUIRE(innermost() == all[slice.number].parent); },
        [&](Period time) {
          if (innermost() >= 0) all[innermost()].self_ns -= time.ns();
        },
        [&](const NumberedSlice& slice) { ended += all[slice.number].self_ns == 0 ? 1 : 0; });
    REQUIRE(ended == all.size());
  }
}

TEST_CASE("a stack table gives equal stacks one number, and each back as it was") {
  Random random(4);
  constexpr std::array<std::string_view, 3> kTexts{"", "f", "a.py"};
  StackTable table;
  std::map<std::string, StackTable::Id> known;
  const auto spelled = [](std::span<const Frame> stack) {
    std::string text;
    for (const Frame& frame : stack) text += frame_label(frame);
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    std::vector<Frame> stack(random.below(4));
    for (Frame& frame : stack)
      frame = {kTexts[random.below(3)], kTexts[random.below(2)], round % 3 == 0 ? 1U : 0U};
    const StackTable::Id id =
        table.stack_id(stack, known.empty() || round % 2 == 0 ? 0 : known.rbegin()->second);
    REQUIRE(known.try_emplace(spelled(stack), id).first->second == id);
    REQUIRE(spelled(table.frames(id)) == spelled(stack));
  }
}

TEST_CASE("totals by name lose no time to a flood of names, and keep room for long events") {
  TotalsByName<> totals;
  const std::string padding(4000, 'x');
  for (int i = 0; i < 4000; ++i) totals.at(std::to_string(i) + padding, 0.5).add(0.5);
  totals.at("slow" + padding, 900).add(900);
  const TopRows<Timing> top = totals.longest(SIZE_MAX);
  CHECK(top.of < 4000);
  CHECK(top.rows[0].name == kFurtherNames);
  CHECK(top.rows[1].name == "slow" + padding);
  double ms = 0;
  for (const Timing& row : top.rows) ms += row.total_ms;
  CHECK(ms == 2900);
}

TEST_CASE("a job's clock shifts ranks by their offsets, and helpers by their host's") {
  std::array<RecordingInfo, 4> infos;
  infos[0].rank = RankInfo{0, 3};
  infos[1].host = infos[2].host = "b";
  infos[1].rank = RankInfo{1, 3, 1001, 5};
  infos[3].host = "c";
  infos[3].rank = RankInfo{2, 3, 77, -1};
  const JobClock clock({&infos[0], &infos[1], &infos[2], &infos[3]});
  CHECK(clock.shift_of(infos[1]).ns == 1001);
  CHECK(clock.shift_of(infos[2]).ns == 1001);
  CHECK(clock.shift_of(infos[3]).ns == 0);
  CHECK(clock.to_job(infos[1], {16, 32}).begin_ns == 1008);
  CHECK(clock.to_own(infos[1], clock.to_job(infos[1], {16, 32})).end_ns == 32);
  CHECK(JobClock({&infos[1]}).shift_of(infos[1]).ns == 0);
}

TEST_CASE("a request goes by each of its ids, and is shown by the first") {
  ArgsBuilder args;
  args.add("response_id", std::string_view("r19")).add("request_id", std::int64_t{7});
  Event span{Category::kSpan, 0, 1, 0, 1, 0, "request", args.bytes(), {}};
  CHECK(RequestIds(span).main() == "7");
  CHECK(RequestIds(span).has("r19"));
  CHECK_FALSE(RequestIds(span).has(""));
  span.category = Category::kOp;
  CHECK(RequestIds(span).main().empty());
}

TEST_CASE("a walk of waits ends in a cycle exactly if one can be reached") {
  using explain::WaitNode;
  constexpr std::uint64_t kNodes = 7;
  const auto rank = [](std::uint64_t id) { return WaitNode{WaitNode::Kind::kRank, id}; };
  Random random(5);
  for (int round = 0; round < 500; ++round) {
    explain::WaitGraph graph;
    std::array<std::bitset<kNodes>, kNodes> reaches{};
    for (std::uint64_t i = random.below(10); i > 0; --i) {
      const std::uint64_t from = random.below(kNodes);
      const std::uint64_t to = random.below(kNodes);
      graph.add(rank(from), rank(to));
      reaches[from].set(to);
    }
    const auto waits = reaches;
    bool has_cycle = false;
    for (std::uint64_t via = 0; via < kNodes; ++via) {
      for (auto& from : reaches) from |= from[via] ? reaches[via] : 0;
    }
    for (std::uint64_t id = 0; id < kNodes; ++id) has_cycle |= reaches[0][id] && reaches[id][id];
    const auto [nodes, cycle_start] = graph.follow(rank(0));
    REQUIRE(cycle_start.has_value() == has_cycle);
    REQUIRE(nodes.front().id == 0);
    for (std::size_t i = 1; i < nodes.size(); ++i) REQUIRE(waits[nodes[i - 1].id][nodes[i].id]);
    REQUIRE((cycle_start ? nodes[*cycle_start] == nodes.back() : waits[nodes.back().id].none()));
  }
}

// Ranges that all enclose all the calls: as many pairs of the two as there can be.
class DeeplyNestedLaunches final : public StoredSource {
 public:
  static constexpr std::int64_t kCount = 20'000;

  const RecordingInfo& info() const override { return info_; }
  const std::vector<std::string>& warnings() const override { return warnings_; }
  void read(EventSink& sink) override {
    for (std::int64_t i = 0; i < kCount; ++i) {
      const auto id = static_cast<std::uint64_t>(kCount - i);
      const std::string name = "op " + std::to_string(i);
      sink.event({Category::kOp, 0, 1, kCount - i, 3 * kCount + i, 0, name, {}, {}});
      sink.event({Category::kKernel, 0, 7, i, i + 2, id, "kernel", {}, {}});
      sink.event({Category::kCudaCall, 0, 1, kCount + i, kCount + i + 1, id, "cuLaunch", {}, {}});
    }
  }

 private:
  RecordingInfo info_;
  std::vector<std::string> warnings_;
};

TEST_CASE("each launch finds the innermost of thousands of ranges") {
  DeeplyNestedLaunches source;
  const GpuLinks links(source);
  std::int64_t right = 0;
  for (Ordinal i = 0; i < DeeplyNestedLaunches::kCount; ++i) {
    const GpuLinks::Work& work = *links.work(3 * i + 2);
    const GpuLinks::Call& call = *links.launch_of(work);
    right += call.ordinal == 3 * i + 3 && call.nests && work.row == i % 2 &&
             links.owner_name(call) == "op 0";
  }
  CHECK(right == DeeplyNestedLaunches::kCount);
  CHECK(links.owns_a_call(1));
  CHECK_FALSE(links.owns_a_call(4));
}

}  // namespace

}  // namespace contprof::test
