// Users' text on its way to terminals and JSON, and the lines of their code.
#include "base/text.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <csignal>

#include "base/log.h"
#include "dump/json.h"
#include "recorder/sources/python/code_cache.h"
#include "tests/support/support.h"

namespace contprof::test {
namespace {

using namespace std::string_view_literals;

template <typename T>
std::string json_of(const T& value) {
  std::string text;
  Json(text).value(value);
  return text;
}

bool has_control_byte(std::string_view text) {
  return std::ranges::any_of(text, [](unsigned char c) { return c < ' ' || c == 0x7f; });
}

TEST_CASE("text: cuts fall between characters") {
  const std::string_view text = "aé€😀";
  const std::array<std::size_t, 12> kept{0, 1, 1, 3, 3, 3, 6, 6, 6, 6, 10, 10};
  for (std::size_t limit = 0; limit < kept.size(); ++limit) {
    CHECK(cut_utf8(text, limit).size() == kept[limit]);
  }
}

TEST_CASE("text: each byte of invalid UTF-8 is replaced") {
  CHECK(valid_utf8("aé€😀") == "aé€😀");
  CHECK(valid_utf8("\xc0\xaf") == "\ufffd\ufffd");                      // overlong
  CHECK(valid_utf8("\xed\xa0\x80") == "\ufffd\ufffd\ufffd");            // a surrogate
  CHECK(valid_utf8("\xf4\x90\x80\x80") == "\ufffd\ufffd\ufffd\ufffd");  // beyond Unicode
  CHECK(valid_utf8("\xe2\x82z") == "\ufffd\ufffdz");
}

TEST_CASE("text: control characters are spelled out") {
  CHECK(printable("a\nb\x1b[2J\0"sv) == R"(a\nb\u001b[2J\u0000)");
  CHECK(printable("\u009b\u2028") == R"(\u009b\u2028)");
}

TEST_CASE("text: any bytes give valid UTF-8, and one JSON string") {
  Random random(1);
  for (int round = 0; round < 2000; ++round) {
    const std::string bytes = random.bytes(30);
    const std::string json = json_of(bytes);
    REQUIRE(valid_utf8(json) == json);
    REQUIRE_FALSE(has_control_byte(json));
    REQUIRE_FALSE(has_control_byte(shell_quoted(bytes)));
    std::size_t at = 1;
    for (; at < json.size() && json[at] != '"'; ++at) {
      if (json[at] == '\\') REQUIRE(R"("\nu)"sv.find(json[++at]) != std::string_view::npos);
    }
    REQUIRE(at == json.size() - 1);
  }
}

TEST_CASE("text: shell words") {
  CHECK(shell_quoted("dumps/a-1.frd") == "dumps/a-1.frd");
  CHECK(shell_quoted("") == "''");
  CHECK(shell_quoted("it's $HOME") == R"('it'\''s $HOME')");
  CHECK(shell_quoted("a\n'") == R"($'a\x0a\x27')");
}

TEST_CASE("text: sizes and durations") {
  CHECK(format_bytes(0) == "0 B");
  CHECK(format_bytes(1536 * kMiB) == "1.5 GiB");
  CHECK(format_seconds(0.812) == "812 ms");
  CHECK(format_seconds(0.9999) == "1 s");
  CHECK(format_seconds(3600) == "3600 s");
}

TEST_CASE("json: commas, escapes and numbers") {
  std::string text;
  Json json(text);
  json.open('{').field("a\"b", "c\\d").key("list").open('[').value(true).microseconds(1'234'005);
  json.close(']').fields(ArgsBuilder().add("none", {}).bytes()).close('}');
  CHECK(text == R"({"a\"b":"c\\d","list":[true,1234.005],"none":null})");
  CHECK(json_of(std::numeric_limits<std::int64_t>::min()) == "-9223372036854775808");
  CHECK(json_of(std::nan("")) == R"("nan")");
  CHECK(json_of(-HUGE_VAL) == R"("-inf")");
}

TEST_CASE("log: a message is one line, and say_once says it once") {
  const FileDescriptor file = file_with("");
  CHECK(succeeds_in_child([&] {
    dup2(file.get(), STDERR_FILENO);
    for (int i = 0; i < 3; ++i) say_once("two\nlines");
    return true;
  }));
  CHECK(read_small_file("/proc/self/fd/" + std::to_string(file.get())) ==
        "contprof: two\\nlines\n");
}

TEST_CASE("log: a stderr that nobody reads neither kills the host nor changes its errno") {
  CHECK(succeeds_in_child([] {
    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0 || std::signal(SIGPIPE, SIG_DFL) == SIG_ERR) return false;
    close(ends[0]);
    dup2(ends[1], STDERR_FILENO);
    errno = EDOM;
    say("unheard");
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
    return errno == EDOM && sigismember(&blocked, SIGPIPE) == 0;
  }));
}

std::vector<std::uint32_t> lines_of(int minor, std::string_view table, std::int64_t count) {
  std::vector<std::uint32_t> lines;
  for (std::int64_t i = 0; i < count; ++i) lines.push_back(line_of(minor, table, 100, i));
  return lines;
}

TEST_CASE("line tables: 3.10") {
  // Two instructions a line on, one with no line, one 127 + 3 lines on, and one 2 lines back.
  CHECK(lines_of(10, "\x04\x01\x02\x80\x00\x7f\x02\x03\x02\xfe"sv, 5) ==
        std::vector<std::uint32_t>{101, 101, 101, 231, 229});
}

TEST_CASE("line tables: from 3.11") {
  const auto table =
      "\x80\x00"                 // short form: the same line
      "\xd9\x04\x08"             // one-line form: two instructions, a line on
      "\xf8"                     // no line
      "\xe8\x48\x03"             // no columns: 100 lines on
      "\xf0\x07\x00\x01\x01"sv;  // long form: 3 lines back
  CHECK(lines_of(11, table, 6) == std::vector<std::uint32_t>{100, 101, 101, 101, 201, 198});
}

TEST_CASE("line tables: garbage is safe, and nothing comes before the first line") {
  Random random(2);
  for (int round = 0; round < 2000; ++round) {
    const std::string table = random.bytes(40);
    const int minor = 10 + round % 2;
    REQUIRE(line_of(minor, table, 7, -1) == 7);
    REQUIRE(line_of(minor, table, 7, 1 << 20) == line_of(minor, table, 7, 1 << 21));
  }
}

}  // namespace
}  // namespace contprof::test
