// Records, arguments and names, as they are stored in a ring.
#include <cstring>
#include <thread>

#include "recorder/ring/span.h"
#include "tests/support/support.h"

namespace contprof::test {
namespace {

bool same(const Name& a, const Name& b) { return a.id == b.id && a.text == b.text; }

Name random_name(Random& random, std::string_view text) {
  if (random.below(2) == 0) return {static_cast<std::uint32_t>(random.below(1 << 20)), {}};
  return {0, text.substr(0, random.below(text.size() + 1))};
}

Record random_record(Random& random, std::string_view text, std::span<const RecordFrame> frames) {
  const auto stack = frames.first(random.below(frames.size() + 1));
  return {.category = static_cast<Category>(random.below(kCategories.size())),
          .flags = static_cast<Flags>(random.any_size()),
          .tid = static_cast<std::uint32_t>(random.any_size()),
          .start = static_cast<Ticks>(random.any_size()),
          .end = static_cast<Ticks>(random.any_size()),
          .number = random.any_size(),
          .name = random_name(random, text),
          .args = random_name(random, text),
          .stack = stack,
          .shared_frames = random.below(stack.size() + 1)};
}

bool decodes_as(RecordDecoder& decoder, const Record& wanted) {
  Record got;
  if (!decoder.next(got)) return false;
  RecordFrame frame;
  for (const RecordFrame& next : wanted.stack.subspan(wanted.shared_frames)) {
    if (!decoder.next_frame(frame) || !same(frame.function, next.function) ||
        !same(frame.file, next.file) || frame.line != next.line) {
      return false;
    }
  }
  return !decoder.next_frame(frame) && got.category == wanted.category &&
         got.flags == wanted.flags && got.tid == wanted.tid && got.start == wanted.start &&
         got.end == wanted.end && got.number == wanted.number && same(got.name, wanted.name) &&
         same(got.args, wanted.args) && got.shared_frames == wanted.shared_frames;
}

std::size_t count_args(std::string_view bytes) {
  std::size_t count = 0;
  for_each_arg(bytes, [&count](std::string_view, const ArgValue&) { ++count; });
  return count;
}

TEST_CASE("records: any record comes back as written, within its size bound") {
  Random random(1);
  for (int round = 0; round < 200; ++round) {
    const std::string text = random.bytes(200);
    std::vector<RecordFrame> frames(random.below(4));
    for (RecordFrame& frame : frames) {
      frame = {random_name(random, text), random_name(random, text),
               static_cast<std::uint32_t>(random.any_size())};
    }
    std::vector<Record> records(10);
    std::string chunk;
    RecordContext context;
    for (Record& record : records) {
      record = random_record(random, text, frames);
      std::size_t bound = max_encoded_size(record);
      for (const auto& frame : record.stack.subspan(record.shared_frames)) {
        bound += max_encoded_size(frame);
      }
      std::array<char, 4096> space{};
      char* end = encode(space.data(), record, record.shared_frames, context);
      REQUIRE(end <= space.data() + bound);
      chunk.append(space.data(), end);
    }
    RecordDecoder decoder(chunk);
    for (const Record& record : records) REQUIRE(decodes_as(decoder, record));
    CHECK(decoder.bytes_left() == 0);
  }
}

TEST_CASE("records: a record cut anywhere is refused") {
  std::array<char, 128> space{};
  RecordContext context;
  const Record record{.tid = 7, .start = 5, .end = 900, .name = {0, "name"}, .args = {0, "args"}};
  const char* end = encode(space.data(), record, 0, context);
  for (const char* cut = space.data(); cut < end; ++cut) {
    Record got;
    CHECK_FALSE(RecordDecoder({space.data(), cut}).next(got));
  }
}

TEST_CASE("records: garbage gives only known categories, and no more records than bytes") {
  Random random(2);
  for (int round = 0; round < 3000; ++round) {
    std::string bytes = random.bytes(100);
    for (char& byte : bytes) byte = static_cast<char>(byte & (random.below(2) == 0 ? 0xff : 0x17));
    RecordDecoder decoder(bytes);
    std::size_t count = 0;
    for (Record record; decoder.next(record);) {
      REQUIRE(index_of(record.category) < kCategories.size());
      REQUIRE(++count <= bytes.size());
    }
  }
}

TEST_CASE("records: long text is cut between characters, and counted") {
  const TestRing ring;
  std::string name;
  while (name.size() <= kMaxInternedText) name += "€";
  record_mark(name, {});
  const Collected recording = ring.read();
  CHECK(recording.count(name.substr(0, kMaxInlineText / 3 * 3)) == 1);
  CHECK(recording.lost("text_cut") == 1);
}

TEST_CASE("records: a stack too deep for a chunk keeps its innermost frames, and says so") {
  const TestRing ring;
  std::vector<RecordFrame> stack;
  for (std::uint32_t line = 1; line <= 2000; ++line) stack.push_back({{0, "f"}, {0, "a.py"}, line});
  const Ticks time = now();
  const Record record{.category = Category::kSample, .start = time, .end = time, .stack = stack};
  CHECK(current_writer()->add(record) == 0);  // nothing may build on it
  const KeptEvent sample = ring.read().only("");
  CHECK(sample.flags == kStackCut);
  REQUIRE(sample.stack.size() > 100);
  CHECK(sample.stack.back() == "f a.py:2000");
}

TEST_CASE("args: every type comes back") {
  const std::array<std::int64_t, 2> shape{3, -1};
  ArgsBuilder builder;
  builder.add("nil", {}).add("flag", true).add("whole", std::int64_t{-5}).add("real", 0.25);
  builder.add("text", std::string_view("hi")).add("list", std::span<const std::int64_t>(shape));
  std::string keys;
  std::size_t type = 0;
  for_each_arg(builder.bytes(), [&](std::string_view key, const ArgValue& value) {
    keys += key;
    REQUIRE(value.index() == type++);
    if (key == "flag") CHECK(std::get<bool>(value));
    if (key == "whole") CHECK(std::get<std::int64_t>(value) == -5);
    if (key == "real") CHECK(std::get<double>(value) == 0.25);
    if (key == "text") CHECK(std::get<std::string_view>(value) == "hi");
    if (key == "list") CHECK(std::get<std::span<const std::int64_t>>(value)[1] == -1);
  });
  CHECK(keys == "nilflagwholerealtextlist");
  CHECK_FALSE(builder.cut());
}

TEST_CASE("args: a pair that does not fit is left out, and later ones still go in") {
  const std::string text(5000, 'x');
  ArgsBuilder builder;
  for (int i = 0; i < 10; ++i) builder.add("long", std::string_view(text));
  builder.add("short", true);
  CHECK(builder.cut());
  CHECK(count_args(builder.bytes()) == 4);
}

TEST_CASE("args: cut bytes and garbage give whole pairs only") {
  ArgsBuilder builder;
  const std::size_t first = builder.add("a", 1.5).bytes().size();
  const std::string_view both = builder.add("b", std::string_view("text")).bytes();
  for (std::size_t size = 0; size < both.size(); ++size) {
    CHECK(count_args(both.substr(0, size)) == (size < first ? 0 : 1));
  }
  Random random(3);
  for (int round = 0; round < 2000; ++round) {
    const std::string bytes = "\xa1k" + random.bytes(40);
    REQUIRE(count_args(bytes) <= bytes.size() / 2);
  }
}

TEST_CASE("names: once the table is full, old and new events all keep their names") {
  const TestRing ring;
  constexpr std::size_t kNames = 3000;
  for (std::size_t i = 0; i < kNames; ++i) record_mark("name " + std::to_string(i), {});
  CHECK(ring->names(Vocabulary::kLabels).intern("new").id == 0);
  CHECK(ring->names(Vocabulary::kLabels).intern("name 0").id != 0);
  CHECK(ring->names(Vocabulary::kOps).intern("new").id != 0);
  const Collected recording = ring.read();
  REQUIRE(recording.events.size() == kNames);
  for (std::size_t i = 0; i < kNames; ++i) {
    REQUIRE(recording.events[i].name == "name " + std::to_string(i));
  }
  CHECK(recording.lost() == 0);
}

TEST_CASE("names: threads agree on ids") {
  const TestRing ring;
  std::array<std::vector<std::uint32_t>, 3> ids;
  std::vector<std::thread> threads;
  for (auto& mine : ids) {
    threads.emplace_back([&] {
      for (int i = 0; i < 150; ++i) {
        mine.push_back(ring->names(Vocabulary::kOps).intern(std::to_string(i)).id);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(ids[0] == ids[1]);
  CHECK(ids[0] == ids[2]);
  CHECK(name_text(ring->view(), Vocabulary::kOps, ids[0][42]) == "42");
}

TEST_CASE("names: an address that is reused for other text gets another id") {
  const TestRing ring;
  NameTable& names = ring->names(Vocabulary::kOps);
  std::string text = "aten::add";
  const std::uint32_t add = names.intern_by_address(text.c_str());
  CHECK(names.intern_by_address(text.c_str()) == add);
  text.back() = 'x';
  CHECK(name_text(ring->view(), Vocabulary::kOps, names.intern_by_address(text.c_str())) == text);
}

// That happens when stop() wipes the ring just then. Text that lies in the index, and so
// changes with the new entry, has the same effect without a race.
TEST_CASE("names: interning ends even if the new entry does not read back") {
  const TestRing ring;
  const auto* first_entry = &ring->view().name_index(Vocabulary::kOps)[1];
  const std::string_view text(reinterpret_cast<const char*>(first_entry), sizeof *first_entry);
  CHECK(ring->names(Vocabulary::kOps).intern(text).id == 0);
}

}  // namespace
}  // namespace contprof::test
