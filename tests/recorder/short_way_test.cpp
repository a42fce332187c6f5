// The shortcuts that ops take must give what the general code does.
#include "tests/support/support.h"

namespace contprof::test {
namespace {

// As the observer ends an op that it began the short way.
void end_op_by_key(std::uint64_t key) {
  Writer& writer = *current_writer();
  if (writer.try_end_op(key)) return;
  const OpenRef ref = writer.ring().open().search(writer.slot(), key);
  REQUIRE(ref);
  writer.end(ref);
}

TEST_CASE("short way: every op is recorded once, in whatever order and place ops end") {
  const TestRing ring;
  Random random(9);
  Writer& writer = *current_writer();
  const Name name = writer.intern(Category::kOp, "op");
  std::vector<std::uint64_t> open;
  std::size_t begun = 0;
  for (std::uint64_t key = 100; key < 3000; ++key) {
    if (open.empty() || random.below(2) == 0) {
      if (!writer.try_begin_op(name.id, key)) {
        writer.end(writer.begin(Category::kOp, name, key));
      } else {
        open.push_back(key);
      }
      ++begun;
      continue;
    }
    if (random.below(10) == 0) std::swap(open.back(), open[random.below(open.size())]);
    const auto end = [&] { end_op_by_key(open.back()); };
    random.below(40) == 0 ? on_another_thread(end) : end();
    open.pop_back();
  }

  const Collected recording = ring.read();
  CHECK(recording.count("op") == begun);
  CHECK(recording.lost() == 0);
  std::size_t unfinished = 0;
  for (const KeptEvent& event : recording.events) {
    CHECK(event.tid == writer.tid());
    unfinished += event.flags & kUnfinished;
  }
  CHECK(unfinished == open.size());
}

TEST_CASE("short way: a pin answers for its own address alone, and for one ring") {
  const std::string texts(1 << 16, 'x');
  {
    const TestRing ring;
    NameTable& names = ring->names(Vocabulary::kOps);
    names.pin(texts.data(), 7);
    CHECK(names.pinned_id(texts.data()) == 7);
    std::size_t wrong = 0;
    for (std::size_t at = 1; at < texts.size(); ++at) wrong += names.pinned_id(&texts[at]);
    CHECK(wrong == 0);
  }
  const TestRing next;
  CHECK(next->names(Vocabulary::kOps).pinned_id(texts.data()) == 0);
}

TEST_CASE("short way: a seat gives no thread another's writer, or one of an earlier ring") {
  for (int restart = 0; restart < 2; ++restart) {
    const TestRing ring;
    CHECK(ready_writer() == nullptr);
    const Writer* mine = current_writer();
    CHECK(ready_writer() == mine);
    // One after another, so that each has the thread pointer of the last.
    for (int nth = 0; nth < 4; ++nth) {
      on_another_thread([&] {
        CHECK(ready_writer() == nullptr);
        CHECK(current_writer() != mine);
        CHECK(ready_writer() == current_writer());
      });
    }
    on_another_thread([&] {
      auto& seat = detail::seat_for(detail::thread_pointer());
      if (seat.owner != 0) return;
      seat.owner = 1;
      const Writer* unseated = current_writer();
      CHECK(ready_writer() == unseated);
      CHECK(seat.owner.exchange(0) == 1);
    });
  }
}

}  // namespace
}  // namespace contprof::test
