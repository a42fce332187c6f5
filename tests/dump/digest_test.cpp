#include <doctest/doctest.h>

#include <climits>
#include <random>

#include "base/text.h"
#include "dump/rank_status/digest_line.h"
#include "fr_dump/input/logs/logs.h"
#include "recorder/args.h"

namespace contprof {
namespace {

constexpr std::int64_t kDigestMs = 1'000'000;

// Rank 1 of a job, whose recording ends 100 s after its first event.
struct MadeUpRank {
  static constexpr std::int64_t kBeginNs = 1'780'000'000'000'000'000;
  static constexpr std::uint32_t kPid = 50;

  explicit MadeUpRank(const std::vector<std::uint32_t>& members = {0, 1}) {
    RecordingInfo info;
    info.pid = kPid;
    info.rank = {1, 4096, -5, 7};
    info.end_ns = kBeginNs + 100'000 * kDigestMs;
    info.groups["0"] = members;
    builder.begin(info);
    builder.section(Section::kCollectives);
  }

  void call(std::string_view group, std::uint64_t sequence, std::int64_t at_ms, Flags flags = 0) {
    ArgsBuilder args;
    args.add("group", group).add("bytes", std::int64_t{4096});
    const std::int64_t start_ns = kBeginNs + at_ms * kDigestMs;
    builder.event({Category::kCollective,
                   flags,
                   kPid + 1,
                   start_ns,
                   start_ns + kDigestMs,
                   sequence,
                   "all_reduce",
                   args.bytes(),
                   {}});
  }

  void sample(std::int64_t from_ms, std::int64_t to_ms, const std::vector<Frame>& stack,
              Flags flags = 0, std::uint32_t tid = kPid) {
    builder.section(Section::kOverview);
    builder.event({Category::kSample,
                   flags,
                   tid,
                   kBeginNs + from_ms * kDigestMs,
                   kBeginNs + to_ms * kDigestMs,
                   1,
                   {},
                   {},
                   stack});
  }

  DigestBuilder builder;
};

TEST_CASE("a digest has the user's own line, however the library below it moves") {
  MadeUpRank rank;
  rank.call("0", 1, 30'000);
  const Frame outer{"<module>", "train.py", 9};
  rank.sample(0, 39'000, {outer, {"forward", "model.py", 3}});
  for (std::uint32_t ms = 39'000; ms < 100'000; ms += 100) {
    rank.sample(ms, ms + 100,
                {outer,
                 {"load", "data.py", 88},
                 {"get", "/x/site-packages/requests/api.py", ms},
                 {"recv", "/usr/lib/python3.12/socket.py", 7}});
  }
  rank.sample(90'000, 100'000, {{"spin", "log.py", 4}}, kHoldsGil, 77);
  const RankDigest digest = rank.builder.finish();
  const StuckFrame stuck = digest.stuck.value_or(StuckFrame());
  CHECK((stuck.at == CodeLine{"load", "data.py", 88}));
  CHECK(stuck.ms == 61'000);
  CHECK(stuck.inside.value_or(CodeLine()).function == "recv");
  CHECK(digest.gil_holder.value_or(StuckFrame()).at.function == "spin");
}

TEST_CASE("a rank that loops is in the function that it has not left") {
  MadeUpRank rank;
  rank.call("0", 1, 30'000);
  for (std::uint32_t ms = 40'000; ms < 100'000; ms += 100) {
    rank.sample(ms, ms + 50, {{"main", "a.py", 2}, {"retry", "a.py", 20}});
    rank.sample(ms + 50, ms + 100,
                {{"main", "a.py", 2}, {"retry", "a.py", 21}, {"try", "a.py", 5}});
  }
  const StuckFrame stuck = rank.builder.finish().stuck.value_or(StuckFrame());
  CHECK(stuck.at.function == "retry");
  CHECK(stuck.is_moving);
  CHECK(stuck.ms == 60'000);
}

TEST_CASE("any digest makes one line within PIPE_BUF, which keeps the call that waits") {
  std::mt19937 random(6);  // NOLINT(cert-msc51-cpp): seeded, to be repeatable
  const std::array<std::string, 5> pieces{"a", "\"\\", "\x01\n", "\xff", "\xe2\x80\xa8\xc3\xa9"};
  for (int round = 0; round < 60; ++round) {
    std::vector<std::uint32_t> members{1};
    for (std::uint32_t other = 2; other < 4096; other += round % 3 == 0 ? 1 + random() % 9 : 8) {
      members.push_back(other);
    }
    CHECK(ranks_in(as_runs(members)) == members);
    MadeUpRank rank(members);
    const int groups = round % 10 == 9 ? 100 : round % 10;
    for (int sequence = 1; sequence < (groups == 100 ? 20 : 300); ++sequence) {
      for (int group = 0; group <= groups; ++group)
        rank.call(std::to_string(group), sequence, sequence);
    }
    for (int sequence = 300; sequence < 340; ++sequence)
      rank.call("0", sequence, sequence, kUnfinished);
    std::string name;
    for (std::size_t length = random() % 400; length > 0; --length) name += pieces[round % 5];
    for (std::uint32_t tid = MadeUpRank::kPid; tid < MadeUpRank::kPid + 3; tid += 2) {
      rank.sample(0, 100'000, {{name, name, 5}, {name, "<frozen " + name, 6}}, kHoldsGil, tid);
    }
    const RankDigest digest = rank.builder.finish();
    const std::string line = digest_line(digest);
    CHECK(line.size() + std::string_view("contprof: \n").size() <= PIPE_BUF);
    CHECK(printable(line) == line);

    const RankDigest back = parse_digest(line + " and more").digest.value_or(RankDigest());
    REQUIRE(!back.channels.empty());
    const Channel& first = back.channels.front();
    REQUIRE(first.pending() != nullptr);
    CHECK(first.pending()->sequence == 300);
    CHECK(first.pending()->start_ns == digest.channels.front().pending()->start_ns);
    CHECK(first.entered() == 339);
    CHECK((first.members.empty() ? round % 3 == 0 : ranks_in(first.members) == members));
    CHECK(back.lacks_channels == (back.channels.size() < digest.channels.size()));
    CHECK(back.stuck.value_or(StuckFrame()).at.line == 5);
    CHECK(back.place.clock_offset_ns == -5);
  }
}

}  // namespace
}  // namespace contprof
