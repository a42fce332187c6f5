#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "fr_dump/model/gpu_links.h"
#include "fr_dump/model/spill/spill_sorter.h"
#include "fr_dump/model/spill/text_store.h"

namespace contprof {
namespace {

struct SortedNumber {
  std::uint32_t value;
  std::uint32_t key() const { return value; }
};

// Ranges that all enclose all the calls: as many pairs of the two as there can be.
class DeeplyNestedLaunches final : public EventSource {
 public:
  static constexpr std::int64_t kCount = 20'000;

  void read(EventSink& sink) override {
    for (std::int64_t i = 0; i < kCount; ++i) {
      const auto id = static_cast<std::uint64_t>(kCount - i);
      const std::string name = "op " + std::to_string(i);
      sink.event({Category::kOp, 0, 1, kCount - i, 3 * kCount + i, 0, name, {}, {}});
      sink.event({Category::kKernel, 0, 7, i, i + 2, id, "kernel", {}, {}});
      sink.event({Category::kCudaCall, 0, 1, kCount + i, kCount + i + 1, id, "cuLaunch", {}, {}});
    }
  }
};

TEST_CASE("a sorter gives the same order however many runs it spills") {
  std::mt19937 random(7);
  for (const std::size_t count : {0, 1, 100, 101, 200, 20'000}) {
    SpillSorter<SortedNumber> sorter(100);
    std::vector<std::uint32_t> expected(count);
    for (std::uint32_t& value : expected) sorter.add({value = random() % 5000});
    std::sort(expected.begin(), expected.end());
    std::vector<std::uint32_t> found;
    sorter.drain([&found](SortedNumber number) { found.push_back(number.value); });
    CHECK(found == expected);
  }
}

TEST_CASE("a vector keeps its items once it has moved to a file") {
  using Wide = std::array<std::size_t, 125>;
  constexpr std::size_t kCount = 30'000;
  SpillVector<Wide> items;
  for (std::size_t i = 0; i < kCount; ++i) items.push_back({2 * i});
  for (std::size_t i = 0; i < kCount; ++i) items[i].back() = i;
  std::mt19937 random(7);
  for (int round = 0; round < 300; ++round) {
    const std::size_t i = round < 2 ? round * kCount : random() % kCount;
    REQUIRE(items.partition_point([i](const Wide& item) { return item[0] < 2 * i; }) == i);
    if (i < kCount) REQUIRE(items[i].back() == i);
  }
}

TEST_CASE("a text keeps its number's meaning after the store has forgotten it") {
  TextStore store;
  const TextStore::Id first = store.intern("first");
  CHECK(store.intern("first") == first);
  for (int i = 0; i < 2000; ++i) store.intern(std::string(10'000, 'x') + std::to_string(i));
  CHECK(store[first] == "first");
  CHECK(store[store.intern("first")] == "first");
  CHECK(store[first + 2000].ends_with("x1999"));
  CHECK(store[store.intern("")].empty());
}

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
}  // namespace contprof
