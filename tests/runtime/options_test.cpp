// Options as people type them.
#include "runtime/options.h"

#include <cmath>
#include <cstdlib>

#include "base/quantities.h"
#include "tests/support/support.h"

namespace contprof::test {
namespace {

class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { unsetenv(name_); }

 private:
  const char* name_;
};

Options with(const Settings& settings) {
  Options options;
  contprof::apply(settings, options);
  return options;
}

bool error_mentions(std::string_view text, const std::function<void()>& action) {
  try {
    action();
  } catch (const std::invalid_argument& error) {
    return std::string_view(error.what()).find(text) != std::string_view::npos;
  }
  return false;
}

TEST_CASE("quantities: sizes") {
  for (const std::string_view text : {"64MiB", "64mb", "64 M", " 64Mi\n", "'64m'", "64\u00a0MB",
                                      "65536k", "0.0625G", "67_108_864", "67108864 bytes"}) {
    CAPTURE(text);
    CHECK(parse_bytes(text) == 64 * 0x1p20);
  }
  for (const std::string_view text :
       {"", "M", "-1M", "64X", "64MiBs", "1,5G", "1G 1M", "inf", "nan", "1e999", "0x40"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_bytes(text).has_value());
  }
}

TEST_CASE("quantities: durations") {
  for (const std::string_view text :
       {"90", "90s", "90 Seconds", "1.5m", "1.5 min", "1m30s", "1m 30s", "90000ms", "0.025h"}) {
    CAPTURE(text);
    CHECK(parse_seconds(text).value_or(0) == doctest::Approx(90));
  }
  CHECK(parse_seconds("500", 1e-3) == 0.5);
  for (const std::string_view text : {"", "s", "-5s", "5 parsecs", "1m30", "1:30", "1.2.3"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_seconds(text).has_value());
  }
}

TEST_CASE("quantities: numbers and flags") {
  CHECK(parse_number("1e3") == 1000);
  CHECK(parse_number("100 Hz", "hz") == 100);
  CHECK_FALSE(parse_number("100 Hz").has_value());
  CHECK(parse_flag(" Yes") == true);
  CHECK(parse_flag("OFF") == false);
  CHECK_FALSE(parse_flag("maybe").has_value());
}

TEST_CASE("options: any text is either refused by name or gives usable options") {
  constexpr std::string_view kAlphabet = "00112599..e-_ '%mskgibh\xc2\xa0";
  Random random(1);
  for (int round = 0; round < 1000; ++round) {
    std::string text = random.bytes(6);
    for (char& c : text) c = kAlphabet[static_cast<unsigned char>(c) % kAlphabet.size()];
    const std::string name = round % 2 == 0 ? "buffer" : "window";
    CAPTURE(text);
    Options options;
    bool accepted = false;
    const bool refused = error_mentions(name, [&] {
      options = with({{name, text}});
      accepted = true;
    });
    REQUIRE(accepted != refused);
    REQUIRE((options.buffer >= kSmallestRing && options.buffer <= kLargestRing));
    REQUIRE((options.window_s > 0 && std::isfinite(options.window_s)));
  }
}

TEST_CASE("options: values land in their fields") {
  const Options options = with({{"window", "90s"},
                                {"buffer", "64MiB"},
                                {"dump_signal", "usr1"},
                                {"dump_mode", "0o640"},
                                {"latency_ms", "2s"},
                                {"sample_hz", "off"}});
  CHECK(options.window_s == 90);
  CHECK(options.buffer == 64 * kMiB);
  CHECK_FALSE(options.buffer_is_default);
  CHECK(options.dump_signal == SIGUSR1);
  CHECK(options.dump_mode == 0640);
  CHECK(options.rules.latency_ms == 2000);
  CHECK(options.sample_hz == 0);
  CHECK(with({{"dump_signal", "none"}}).dump_signal == 0);
  CHECK(with({{"dump_signal", "SIGRTMIN+3"}}).dump_signal == SIGRTMIN + 3);
}

TEST_CASE("options: a wrong value or name is an error that names it") {
  const Settings wrong{{"buffer", "64"},  {"window", "0"},      {"dump_signal", "SIGKILL"},
                       {"dump_dir", ""},  {"dump_mode", "999"}, {"latency_ms", "0"},
                       {"colour", "blue"}};
  for (const auto& setting : wrong) {
    CAPTURE(setting.first);
    CHECK(error_mentions(setting.first, [&] { with({setting}); }));
  }
  CHECK(error_mentions("did you mean buffer", [] { with({{"bufer", "1M"}}); }));
  CHECK(error_mentions("did you mean latency_ms", [] { with({{"latency", "5"}}); }));
}

TEST_CASE("options: a rule needs a sound limit, and takes only a rule's options") {
  CHECK(parse_rule({{"latency_ms", "80"}, {"span", "decode*"}}).span == "decode*");
  CHECK(error_mentions("latency_ms", [] { parse_rule({{"span", "x"}}); }));
  CHECK(error_mentions("buffer", [] { parse_rule({{"latency_ms", "5"}, {"buffer", "1M"}}); }));
  CHECK(error_mentions("latency_ms", [] { trigger_on({.latency_ms = std::nan("")}); }));
  CHECK(error_mentions("after_s", [] { trigger_on({.latency_ms = 5, .after_s = -1}); }));
}

TEST_CASE("options: the environment") {
  const Variable window("CONTPROF_WINDOW", "2 min");
  const Variable empty("CONTPROF_BUFFER", "");
  const Variable foreign("CONTPROF_SERVICE_PORT", "80");
  CHECK(options_from_environment().window_s == 120);
  CHECK(options_from_environment().buffer_is_default);
  const Variable slip("CONTPROF_DUMPDIR", "here");
  CHECK(error_mentions("CONTPROF_DUMP_DIR", options_from_environment));
}

TEST_CASE("options: CONTPROF_DISABLE counts unless it clearly says no") {
  for (const char* value : {"1", "true", "please", "0", ""}) {
    const Variable disable("CONTPROF_DISABLE", value);
    CHECK(is_disabled() == (value[0] != '0' && value[0] != '\0'));
  }
}

}  // namespace
}  // namespace contprof::test
