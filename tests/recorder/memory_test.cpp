// The history of memory, the growth that is found in it, the rule, the limits and the heap's
// samples.
#include <cmath>
#include <filesystem>
#include <fstream>
#include <thread>

#include "fr_dump/analysis/explain/memory/diagnosis.h"
#include "recorder/memory/growth.h"
#include "recorder/ring/memory_area.h"
#include "recorder/sources/heap/live_heap.h"
#include "recorder/sources/system/memory_limits.h"
#include "tests/support/support.h"
#include "triggers/rules/memory_watch.h"

namespace contprof::test {
namespace memory_tests {

using memory::Row;
using Curve = std::function<double(double seconds)>;  // in MiB
constexpr double kMebibyte = 1 << 20;
constexpr std::int64_t kStartNs = 1'234'567'000'000;

Row reading_at(double seconds, double mib, double limit_mib = 1 << 20) {
  Row row{};
  row.begin_ns = row.end_ns = kStartNs + static_cast<std::int64_t>(seconds * 1e9);
  row.own_low = row.own_high = row.used_low = row.used_high = std::llround(mib * kMebibyte);
  row.limit = std::llround(limit_mib * kMebibyte);
  return row;
}

// Long ago, readings are sparse, since only their rows are left.
memory::History history_of(const Curve& curve, double seconds) {
  const TestRing ring;
  const MemoryArea area(ring->view());
  for (double at = 0; at <= seconds;) {
    area.add(reading_at(at, curve(at)));
    at += std::max(0.1, (seconds - at) / 150);
  }
  return area.history();
}

std::optional<memory::Growth> growth_of(const Curve& curve, double seconds) {
  return memory::find_growth(history_of(curve, seconds), &Row::own_low);
}

double between(Random& random, double low, double high) {
  return low * std::pow(high / low, static_cast<double>(random.below(1000)) / 1000);
}

double tooth(double seconds, double period) { return std::fmod(seconds, period) / period; }

TEST_CASE("the history has every moment of three weeks once, and keeps the extremes") {
  const double days = 21 * 86400.0;
  const memory::History rows =
      history_of([](double at) { return at == 0 ? 900 : 100 + at / 1e4; }, days);
  CHECK(rows.size() < 280);
  CHECK(rows.front().begin_ns == kStartNs);
  CHECK(rows.front().own_high == 900 * kMiB);
  CHECK(static_cast<double>(rows.back().end_ns - kStartNs) > (days - 0.2) * 1e9);
  for (std::size_t i = 1; i < rows.size(); ++i) {
    const double age_s = static_cast<double>(rows.back().end_ns - rows[i - 1].end_ns) / 1e9;
    const double gap_s = static_cast<double>(rows[i].begin_ns - rows[i - 1].end_ns) / 1e9;
    CHECK(gap_s > 0);
    CHECK(gap_s < std::max(0.1, age_s / 150) + 0.01);
  }
}

TEST_CASE("growth after the last step is a spike, however near the start-up is") {
  for (const double filling_s : {4, 8, 15, 30, 60}) {
    for (const double start_up_mib : {0, 10, 25, 40}) {
      const auto curve = [&](double at) {
        return 10 + start_up_mib * std::min(at, 1.0) + 600 * std::max(at - 3, 0.0) / filling_s;
      };
      MemoryReport report;
      report.history = history_of(curve, 3 + filling_s);
      for (Row& row : report.history)
        row.steps = std::clamp<std::int64_t>((row.end_ns - kStartNs) / 50'000'000 - 20, 0, 40);
      const explain::Diagnosis found = explain::diagnose(report, nullptr, {});
      CHECK_MESSAGE(found.kind == explain::Diagnosis::Kind::kSpike, found.text);
    }
  }
}

TEST_CASE("a start-up that rises as fast as the leak after it is not counted") {
  memory::History rows = history_of([](double at) { return 10 + 40 * at; }, 16);
  for (Row& row : rows)
    row.steps = std::max<std::int64_t>((row.end_ns - kStartNs) / 50'000'000 - 80, 0);
  const double mib =
      memory::find_growth(rows, &Row::own_low).value_or(memory::Growth{}).bytes / kMebibyte;
  CHECK(mib > 40 * 11.5);
  CHECK(mib < 40 * 14);
}

TEST_CASE("a leak is measured behind a start-up, under a sawtooth, and in stairs") {
  Random random(19);
  int exact = 0;
  for (int round = 0; round < 40; ++round) {
    const double length = between(random, 15, 500'000);
    const double leaked = between(random, 300, 30'000);
    const double start = length * between(random, 0.05, 0.5);
    const double base = leaked * between(random, 0.1, 5);
    const double buffer = round % 2 * leaked * between(random, 0.05, 2);
    const double stair = round % 4 == 2 ? length / 12 : 0.01;
    const auto growth = growth_of(
        [&](double at) {
          const double stairs = std::floor(std::max(at - start, 0.0) / stair) * stair;
          return base * std::min(at / start * 3, 1.0) + leaked * stairs / length +
                 (tooth(at, 0.37) > 0.6 ? buffer : 0);
        },
        start + length);
    INFO("round ", round);
    REQUIRE(growth);
    CHECK(!growth->has_ended);
    // A start-up that rises as fast as the leak can pass for its beginning.
    const double mib = growth->bytes / kMebibyte;
    CHECK((mib > 0.8 * leaked && mib < 1.05 * (leaked + base)));
    CHECK((growth->seconds() > 0.75 * length && growth->seconds() < 1.01 * (start + length)));
    exact += mib < 1.25 * leaked ? 1 : 0;
  }
  CHECK(exact >= 36);
}

TEST_CASE("a cache that has filled has ended, and what is flat has no growth") {
  Random random(20);
  for (int round = 0; round < 20; ++round) {
    const double filling = between(random, 6, 50'000);
    const double level = filling * between(random, 0.5, 1.5) + 1;
    const auto growth = growth_of(
        [&](double at) { return 200 + 800 * std::min(at / filling, 1.0); }, filling + level);
    INFO("round ", round);
    REQUIRE(growth);
    CHECK(growth->has_ended);
    CHECK(growth->bytes / kMebibyte == doctest::Approx(800).epsilon(0.2));
  }
  CHECK(!growth_of([](double at) { return 500 + 400 * tooth(at, 1.3); }, 600));
  CHECK(!growth_of([](double at) { return at < 20 ? 100 : 4000; }, 21));
  CHECK(!growth_of([](double at) { return 50'000 + at / 10; }, 3600));  // under 1%
}

// The times of the dumps under a limit of 1,000 MiB.
std::vector<double> dumps_for(const Curve& curve, double length, Ticks peer_dumped_at = -kNever) {
  const TestRing ring;
  const MemoryArea area(ring->view());
  MemoryWatch watch;
  watch.set_rule(1, std::make_shared<NearLimitRule>(90, seconds(60)));
  std::vector<double> times;
  for (int quarter = 0; quarter < length * 4; ++quarter) {
    const double at = quarter / 4.0;
    area.add(reading_at(at, curve(at), 1000));
    if (watch.observe(area.history(), memory::LimitKind::kCgroup, peer_dumped_at))
      times.push_back(at);
  }
  return times;
}

TEST_CASE("the memory rule fires once near the limit, and earlier for growth that heads there") {
  const auto jump = [](double at) { return at < 5 ? 300 : 920; };
  CHECK(dumps_for(jump, 130) == std::vector{5.0});
  CHECK(dumps_for(jump, 10, kStartNs / kTickNs + seconds(4.8)).empty());
  const std::vector<double> leak = dumps_for([](double at) { return 100 + 10 * at; }, 85);
  REQUIRE(leak.size() == 1);
  CHECK(leak[0] == doctest::Approx(60).epsilon(0.05));
  CHECK(dumps_for([](double at) { return std::min(100 + 20 * at, 650.0); }, 60).empty());
  CHECK(dumps_for([](double at) { return 400 + 450 * tooth(at, 3); }, 60).empty());
}

void write_file(const std::string& path, std::string_view text) {
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  std::ofstream(path) << text;
}

TEST_CASE("the limit with the least left applies, in either version of cgroups") {
  const TempDir root;
  const std::string proc = root.path() + "/proc";
  const std::string tree = root.path() + "/tree";
  write_file(proc + "/meminfo", "MemTotal:  8000 kB\nMemFree: 1 kB\nMemAvailable:   5000 kB\n");
  for (const bool v1 : {false, true}) {
    std::filesystem::remove_all(tree);
    write_file(proc + "/self/cgroup", v1 ? "4:memory:/pod/app\n0::/\n" : "0::/pod/app\n");
    write_file(
        proc + "/self/mountinfo",
        "1 0 0:1 / " + tree + " rw - " + (v1 ? "cgroup none rw,memory\n" : "cgroup2 none rw\n"));
    const auto set = [&](const std::string& group, const char* limit, const char* used) {
      write_file(tree + group + (v1 ? "/memory.limit_in_bytes" : "/memory.max"), limit);
      write_file(tree + group + (v1 ? "/memory.usage_in_bytes" : "/memory.current"), used);
      write_file(tree + group + "/memory.stat",
                 v1 ? "inactive_file 7\ntotal_inactive_file 300\ntotal_active_file 200\n"
                    : "anon 9\ninactive_file 300\nactive_file 200\n");
    };
    const char* none = v1 ? "9223372036854771712\n" : "max\n";
    set("/pod", none, "4000500\n");
    set("/pod/app", none, "1000500\n");
    MemoryLimits limits(proc);
    MemoryLimit limit = limits.read_shared();
    CHECK((limit.kind == memory::LimitKind::kHost && limit.used == 3000 * 1024));
    set("/pod/app", "3000000\n", "1000500\n");
    limit = limits.read_shared();
    CHECK((limit.size == 3'000'000 && limit.used == 1'000'000));
    set("/pod", "5000000\n", "4000500\n");
    limit = limits.read_shared();
    CHECK((limit.kind == memory::LimitKind::kCgroup && limit.folder == tree + "/pod"));
  }
}

TEST_CASE("a heap profile is whole in the ring, or counts what is left out") {
  const TestRing ring;
  const MemoryArea area(ring->view());
  Random random(21);
  memory::HeapProfile profile;
  profile.begin_ns = 5;
  for (int sites = 1; sites < 400; sites += 37) {
    while (std::ssize(profile.sites) < sites) {
      std::string name = random.bytes(40);
      std::erase(name, '\0');
      profile.sites.push_back({{{"=1", "7", 3}, {name, "a.py", 9}}, "python", 1000, {1, 2}});
    }
    area.publish(profile);
    const memory::HeapProfile read = area.heap();
    CHECK(std::ssize(read.sites) * 1000 + read.left_out_bytes == sites * 1000);
    const memory::HeapSite& last = read.sites.back();
    CHECK(last.stack[0].function + last.stack[0].file == "=17");
    CHECK(last.stack[1].function == profile.sites[read.sites.size() - 1].stack[1].function);
  }
  CHECK(area.heap().left_out_bytes > 0);
}

TEST_CASE("samples give the size of what is live, whatever threads allocate and free") {
  const heap::MallocHooks no_hooks;
  heap::LiveHeap live(nullptr, no_hooks);
  const auto total = [&live] {
    live.update({});
    double bytes = 0;
    for (const memory::HeapSite& site : live.profile().sites)
      bytes += static_cast<double>(site.bytes);
    return bytes;
  };
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto block = [](std::uintptr_t n) { return reinterpret_cast<const void*>(n * 16 + 16); };
  constexpr std::uintptr_t kBlocks = 40'000;
  std::atomic<std::uint64_t> kept{0};
  for (std::uintptr_t round = 0; round < 8; ++round) {
    const auto work = [&](std::uintptr_t half) {
      Random random(2 * round + half);
      for (std::uintptr_t n = 0; n < kBlocks; ++n) {
        const void* address = block((2 * round + half) * kBlocks + n);
        const std::uint64_t bytes = n % 4000 == 0 ? 3 * kMiB : random.below(1000);
        heap::note_allocation(address, bytes, nullptr);
        n % 3 == 1 ? heap::note_free(address) : static_cast<void>(kept += bytes);
      }
    };
    std::thread first(work, 0);
    std::thread second(work, 1);
    total();
    first.join();
    second.join();
  }
  CHECK(total() == doctest::Approx(static_cast<double>(kept)).epsilon(0.2));
  for (std::uintptr_t n = 0; n < 16 * kBlocks; ++n) heap::note_free(block(n));
  CHECK(total() == 0);
}

}  // namespace memory_tests
}  // namespace contprof::test
