#include <doctest/doctest.h>

#include <algorithm>
#include <map>
#include <random>

#include "fr_dump/input/chrome_trace/record.h"
#include "fr_dump/model/spill/external_sorter.h"
#include "fr_dump/model/spill/text_store.h"

namespace contprof {
namespace {

struct SortedNumber {
  std::uint32_t value;
  std::uint32_t arrival;
  std::uint32_t key() const { return value; }
};

TEST_CASE("a sorter gives the same stable order however many runs it spills and merges") {
  std::mt19937 random(7);
  for (const std::size_t count : {0, 1, 100, 101, 200, 5000}) {
    ExternalSorter<SortedNumber> sorter({100 * sizeof(SortedNumber), 3});
    std::vector<std::pair<std::uint32_t, std::uint32_t>> expected;
    for (std::uint32_t i = 0; i < count; ++i)
      sorter.add({expected.emplace_back(random() % 500, i).first, i});
    std::sort(expected.begin(), expected.end());
    decltype(expected) found;
    sorter.drain(
        [&found](SortedNumber number) { found.emplace_back(number.value, number.arrival); });
    CHECK(found == expected);
  }
}

TEST_CASE("records keep their text through a sorter's files") {
  std::mt19937 random(7);
  chrome_trace::Sorter<chrome_trace::ByTimeOfEdge> sorter({4096, 2});
  std::multimap<std::int64_t, std::string> expected;
  for (std::uint64_t i = 0; i < 500; ++i) {
    const auto& [ns, name] =
        *expected.emplace(random() % 100, std::string(random() % 9000, 'a' + i % 26));
    sorter.add({{.start_ns = ns, .order = i}, name, "args"});
  }
  decltype(expected) found;
  sorter.drain([&found](const chrome_trace::Record& record) {
    REQUIRE(record.args == "args");
    found.emplace_hint(found.end(), record.head.start_ns, record.name);
  });
  CHECK(found == expected);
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
  const std::string_view view = store[first];
  CHECK(store.intern("first") == first);
  for (int i = 0; i < 2000; ++i) store.intern(std::string(10'000, 'x') + std::to_string(i));
  CHECK(store[first].data() == view.data());
  CHECK(view == "first");
  CHECK(store[store.intern("first")] == "first");
  CHECK(store[first + 2000].ends_with("x1999"));
  CHECK(store[store.intern("")].empty());
}

}  // namespace
}  // namespace contprof
