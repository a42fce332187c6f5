// Where a ring's memory comes from, and that it goes again.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <system_error>

#include "recorder/ring/span.h"
#include "tests/support/support.h"

namespace contprof::test {
namespace {

// Stands in for /dev/shm. A sparse ring takes up its quarter, except for `room`.
class SmallPlace {
 public:
  explicit SmallPlace(std::uint64_t room) {
    struct statvfs space {};
    REQUIRE(statvfs(folder_.path().c_str(), &space) == 0);
    const std::string path = folder_.path() + "/contprof-1-00000000000000aa.ring";
    const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    const auto size = static_cast<off_t>(space.f_blocks * space.f_frsize / 4 - room);
    REQUIRE(ftruncate(file.get(), size) == 0);
  }

  SegmentRequest request(std::uint64_t bytes, bool may_shrink) const {
    return {bytes, may_shrink, "", folder_.path()};
  }

 private:
  TempDir folder_;
};

TEST_CASE("segment: its file is private, reserved and locked, and goes with it") {
  const TempDir folder;
  {
    const Segment segment({kMiB, false, folder.path()});
    REQUIRE(folder.files(".ring") == std::vector{segment.path()});
    const FileDescriptor file(::open(segment.path().c_str(), O_RDONLY | O_CLOEXEC));
    struct stat status {};
    REQUIRE(fstat(file.get(), &status) == 0);
    CHECK((status.st_mode & 0777) == 0600);
    CHECK(static_cast<std::uint64_t>(status.st_blocks) * 512 >= kMiB);
    CHECK(flock(file.get(), LOCK_SH | LOCK_NB) != 0);
    segment.data()[0] = std::byte{'!'};
    CHECK(read_small_file(segment.path()).front() == '!');
  }
  CHECK(folder.files().empty());
}

TEST_CASE("segment: all rings together stay within a quarter") {
  const SmallPlace place(5 * kMiB);
  const Segment first(place.request(3 * kMiB, false));
  const Segment too_large(place.request(3 * kMiB, false));
  const Segment last(place.request(2 * kMiB, false));
  CHECK_FALSE(first.path().empty());
  CHECK(too_large.path().empty());
  CHECK_FALSE(last.path().empty());
}

TEST_CASE("segment: the ring that it replaces leaves its room to it") {
  const SmallPlace place(5 * kMiB);
  const Segment old(place.request(3 * kMiB, false));
  SegmentRequest request = place.request(3 * kMiB, false);
  request.replaces = old.path();
  CHECK_FALSE(Segment(request).path().empty());
}

TEST_CASE("segment: only a default size shrinks, and only down to 16 MiB") {
  struct Case {
    std::uint64_t room;
    bool may_shrink;
    bool shrinks;
  };
  for (const Case& test : {Case{16 * kMiB + 4096, true, true}, Case{16 * kMiB - 4096, true, false},
                           Case{17 * kMiB, false, false}}) {
    CAPTURE(test.room);
    const SmallPlace place(test.room);
    const Segment segment(place.request(20 * kMiB, test.may_shrink));
    CHECK(segment.size() == (test.shrinks ? 16 : 20) * kMiB);
    CHECK(segment.path().empty() != test.shrinks);
  }
}

TEST_CASE("segment: without shared memory it is anonymous, and works") {
  const TempDir folder;
  const Segment segment({kMiB, false, "", folder.path() + "/missing"});
  CHECK(segment.path().empty());
  segment.data()[kMiB - 1] = std::byte{1};
  segment.touch(0, 2 * kMiB);
  CHECK(segment.data()[kMiB - 1] == std::byte{1});
}

TEST_CASE("segment: a folder that cannot be used is an error") {
  CHECK_THROWS_AS(Segment({kMiB, false, "/dev/null/rings"}), std::system_error);
}

TEST_CASE("segment: a limit on file sizes is an error, not a fatal signal") {
  const TempDir folder;
  CHECK(succeeds_in_child([&] {
    const rlimit limit{4 * kMiB, 4 * kMiB};
    setrlimit(RLIMIT_FSIZE, &limit);
    try {
      const Segment segment({8 * kMiB, false, "", folder.path()});
    } catch (const std::system_error& error) {
      return error.code() == std::errc::file_too_large;
    }
    return false;
  }));
  CHECK(folder.files().empty());
}

TEST_CASE("segment: a writer can carry on in one that has been released") {
  const TestRing ring;
  const OpenSpan span = begin_span("open", "args");
  record_mark("known", {});
  ring->segment().release();
  CHECK(access(ring->segment().path().c_str(), F_OK) != 0);
  CHECK(ring->view().header().pid == 0);
  end_span(span, {}, {});
  for (int i = 0; i < 30'000; ++i) record_mark(i % 2 == 0 ? "known" : std::to_string(i), {});
  CHECK(ring.laps(Lane::kOverview) > 0);
}

}  // namespace
}  // namespace contprof::test
