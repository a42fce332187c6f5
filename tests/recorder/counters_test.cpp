// When a gauge writes, and which cgroup files throttling is read from.
#include <filesystem>
#include <fstream>

#include "recorder/args.h"
#include "recorder/sources/system/counter_source.h"
#include "recorder/sources/system/throttle_meter.h"
#include "tests/support/support.h"

namespace contprof::test {
namespace {

// A process's folder in /proc, and a cgroup file system whose mount point has a space.
struct MadeUpCgroups {
  void write(const std::string& name, const std::string& text) const {
    const std::filesystem::path path = folder.path() + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }
  void mount(const std::string& root, const std::string& type_and_options) const {
    std::string mounts;
    for (int i = 0; i < 200; ++i) mounts += "1 1 0:1 / /other rw - cgroup cgroup rw,cpuset\n";
    write("mountinfo", mounts + "2 1 0:2 " + root + " " + folder.path() +
                           "/c\\040g rw shared:9 - " + type_and_options + "\n");
  }

  TempDir folder;
};

TEST_CASE_FIXTURE(MadeUpCgroups, "throttling: v2 sums the quotas above it, and notices a new one") {
  mount("/", "cgroup2 cgroup2 rw");
  write("cgroup", "0::/pod/app:1\n");
  write("c g/pod/cpu.max", "50000 100000\n");
  write("c g/pod/cpu.stat", "usage_usec 9\nnr_throttled 2\nthrottled_usec 7000\n");
  write("c g/pod/app:1/cpu.max", "max 100000\n");
  write("c g/pod/app:1/cpu.stat", "throttled_usec 500000\n");
  ThrottleMeter meter(folder.path());
  CHECK(meter.throttled_ms() == 7);
  write("c g/pod/app:1/cpu.max", "1000 100000\n");
  meter.rescan();
  CHECK(meter.throttled_ms() == 7);
  write("c g/pod/cpu.stat", "throttled_usec 9000\n");
  write("c g/pod/app:1/cpu.stat", "throttled_usec 501000\n");
  CHECK(meter.throttled_ms() == 10);
}

TEST_CASE_FIXTURE(MadeUpCgroups, "throttling: v1 in a container that has only its own part") {
  mount("/docker/abc", "cgroup cgroup rw,cpu,cpuacct");
  write("cgroup", "3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n0::/elsewhere\n");
  write("c g/cpu.cfs_quota_us", "20000\n");
  write("c g/cpu.stat", "nr_throttled 1\nthrottled_time 3000000\n");
  CHECK(ThrottleMeter(folder.path()).throttled_ms() == 3);
  write("c g/cpu.cfs_quota_us", "-1\n");
  CHECK(ThrottleMeter(folder.path()).throttled_ms() == 0);
  write("cgroup", "2:cpu,cpuacct:/docker/abcdef\n");
  CHECK_FALSE(ThrottleMeter(folder.path()).throttled_ms().has_value());
}

TEST_CASE_FIXTURE(MadeUpCgroups, "throttling: the local file is preferred, and a move is no fall") {
  mount("/", "cgroup2 none rw");
  write("cgroup", "0::/\n");
  write("c g/cpu.max", "max 100000\n");
  write("c g/cpu.stat.local", "throttled_usec 8000\n");
  write("c g/b/cpu.stat.local", "throttled_usec 1000\n");
  ThrottleMeter meter(folder.path());
  CHECK(meter.throttled_ms() == 8);
  write("cgroup", "0::/b\n");
  meter.rescan();
  write("c g/b/cpu.stat.local", "throttled_usec 3000\n");
  CHECK(meter.throttled_ms() == 10);
  CHECK_FALSE(ThrottleMeter(folder.path() + "/absent").throttled_ms().has_value());
}

// Notes value_at(0), value_at(1) and so on, ten times a second, and gives what was written.
std::vector<double> gauge_values(int readings, const std::function<double(int)>& value_at) {
  TestRing ring(seconds(30));
  Gauge gauge("gauge", 10, 0.01, *current_ring());
  const Ticks first = now() - readings * ms(100);
  for (int i = 0; i < readings; ++i) {
    gauge.note(*current_writer(), first + i * ms(100), value_at(i), /*at_once=*/false);
  }
  std::vector<double> values;
  for (const KeptEvent& event : ring.read().events) {
    values.push_back(number_arg(event.args, "value").value_or(-1));
  }
  return values;
}

TEST_CASE("gauge: a change comes with the reading before it, and rest with a rare reminder") {
  CHECK(gauge_values(9, [](int i) { return i < 6 ? i : 100; }) == std::vector<double>{0, 5, 100});
  CHECK(gauge_values(290, [](int) { return 1; }).size() == 4);
}

TEST_CASE("gauge: a restless value keeps to its share of the lane") {
  Random random(1);
  const auto values = gauge_values(290, [&random](int) { return random.below(40); });
  // 1% of the lane is a hundred records, and forty more may come in a burst.
  CHECK(values.size() > 100);
  CHECK(values.size() < 145);
}

}  // namespace
}  // namespace contprof::test
