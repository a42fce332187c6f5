#include "runtime/options.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numeric>
#include <stdexcept>

#include "base/environment.h"
#include "base/log.h"
#include "base/quantities.h"
#include "base/text.h"
#include "triggers/rules/builtin_rules.h"
#include "triggers/rules/memory_watch.h"
#include "triggers/rules/slowdown_watch.h"

namespace contprof {
namespace {

constexpr std::string_view kPrefix = "CONTPROF_";

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

const OptionSpec* find_spec(std::string_view name) {
  for (const OptionSpec& spec : option_specs()) {
    if (spec.name == name) return &spec;
  }
  return nullptr;
}

// What `name` is probably a slip for.
const OptionSpec* similar_spec(std::string_view name) {
  for (const OptionSpec& spec : option_specs()) {
    const bool lacks_unit = spec.name.substr(0, spec.name.rfind('_')) == name;
    const bool has_suffix = name.substr(0, name.rfind('_')) == spec.name;
    if (lacks_unit || has_suffix || edit_distance(name, spec.name) <= (name.size() > 5 ? 2 : 1)) {
      return &spec;
    }
  }
  return nullptr;
}

std::string variable_for(std::string_view name) {
  std::string variable(kPrefix);
  for (const char c : name) variable += c == '_' ? c : static_cast<char>(c & ~' ');
  return variable;
}

// A command's quotes are for its shell, and a job's name must stay that of the parent process.
std::string_view as_meant(std::string_view name, std::string_view value) {
  if (name == "job") return value;
  return name.starts_with("on_") ? without_line_end(value) : unquoted(value);
}

void set(const OptionSpec& spec, std::string_view shown_as, std::string_view value,
         Options& options) {
  if (spec.set(options, value)) return;
  throw std::invalid_argument(fmt::format("{}='{}' is not valid: give {}", shown_as,
                                          printable(cut_utf8(value, 100)), spec.expects));
}

[[noreturn]] void refuse_name(const std::string& name, bool rules_only) {
  std::string known;
  for (const OptionSpec& spec : option_specs()) {
    if (!rules_only || spec.is_for_rule) known.append(known.empty() ? "" : ", ").append(spec.name);
  }
  const OptionSpec* similar = rules_only ? nullptr : similar_spec(name);
  throw std::invalid_argument(fmt::format("there is no option '{}'; ", printable(name)) +
                              (similar != nullptr ? fmt::format("did you mean {}?", similar->name)
                                                  : "there are: " + known));
}

}  // namespace

std::vector<std::shared_ptr<const Rule>> make_rules(const RuleOptions& options) {
  std::vector<std::shared_ptr<const Rule>> rules;
  const Ticks after = ticks_from_seconds(options.after_s);
  const Ticks cooldown = ticks_from_seconds(options.cooldown_s);
  const auto add_latency_rule = [&](double ms, const std::string& pattern, const char* shorthand) {
    if (ms == 0) return;
    const RuleTiming timing{ticks_from_ms(ms), after, cooldown};
    rules.push_back(std::make_shared<SlowRangeRule>(timing, pattern, shorthand));
  };
  add_latency_rule(options.latency_ms, options.span, "");
  add_latency_rule(options.ttft_ms, "ttft", "ttft_ms");
  add_latency_rule(options.itl_ms, "itl", "itl_ms");
  add_latency_rule(options.step_ms, "step", "step_ms");
  add_latency_rule(options.step_ms, "engine_step", "step_ms");
  const auto is_auto = [&options](double limit) { return options.automatic != 0 && limit == 0; };
  if (options.stall_s > 0) {
    const RuleTiming timing{ticks_from_seconds(options.stall_s), 0, cooldown};
    rules.push_back(std::make_shared<StuckRangeRule>(timing, options.span));
  }
  if (const double limit_s = options.collective_timeout_s; limit_s != 0) {
    rules.push_back(std::make_shared<CollectiveRule>(
        std::isinf(limit_s) ? kNever : ticks_from_seconds(limit_s)));
  }
  if (options.outliers > 0) {
    rules.push_back(
        std::make_shared<UnusualRangeRule>(options.outliers, after, cooldown, options.span));
  }
  if (const double percent = is_auto(options.memory) ? kUsualMemory : options.memory; percent > 0)
    rules.push_back(std::make_shared<NearLimitRule>(percent, cooldown));
  if (const double percent = is_auto(options.slowdown) ? kUsualSlowdown : options.slowdown;
      percent > 0)
    rules.push_back(std::make_shared<SlowerPaceRule>(percent, cooldown, options.span));
  if (is_auto(options.stall_s))
    rules.push_back(std::make_shared<AutoStallRule>(cooldown, options.span));
  if (is_auto(options.outliers))
    rules.push_back(std::make_shared<AutoOutlierRule>(after, cooldown, options.span));
  if (options.automatic != 0) rules.push_back(std::make_shared<NonfiniteRule>());
  return rules;
}

Options options_from_environment() {
  Options options;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (!text.starts_with(kPrefix) || equals == std::string_view::npos) continue;
    const std::string_view variable = text.substr(0, equals);
    const std::string name = normalized(variable.substr(kPrefix.size()));
    const std::string_view value = as_meant(name, text.substr(equals + 1));
    if (value.empty() || name == "disable") continue;
    if (const OptionSpec* spec = find_spec(name)) {
      set(*spec, variable, value, options);
    } else if (const OptionSpec* similar = similar_spec(name)) {
      throw std::invalid_argument(fmt::format("there is no option {}; did you mean {}?",
                                              printable(variable), variable_for(similar->name)));
    } else {
      // Not an error: Kubernetes sets such variables for any service that is named contprof.
      say_once(fmt::format("{} is not an option, and is ignored", variable));
    }
  }
  return options;
}

void apply(const Settings& settings, Options& options) {
  for (const auto& [name, value] : settings) {
    const OptionSpec* spec = find_spec(name);
    if (spec == nullptr) refuse_name(name, /*rules_only=*/false);
    set(*spec, name, value, options);
  }
}

RuleOptions parse_rule(const Settings& settings) {
  for (const auto& [name, value] : settings) {
    const OptionSpec* spec = find_spec(name);
    if (spec == nullptr || !spec->is_for_rule) refuse_name(name, /*rules_only=*/true);
  }
  Options options;
  apply(settings, options);
  if (make_rules(options.rules).empty()) {
    throw std::invalid_argument(
        "a rule needs a limit, such as latency_ms=500 or stall_s=30, or auto=True");
  }
  return options.rules;
}

void make_paths_absolute(Options& options) {
  for (std::string* path : {&options.dump_dir, &options.ring_dir, &options.stream_dir}) {
    if (path->empty()) continue;
    std::error_code error;
    const std::filesystem::path absolute = std::filesystem::absolute(*path, error);
    if (!error) *path = absolute;
    while (path->size() > 1 && path->back() == '/') path->pop_back();
  }
}

bool is_disabled() {
  const char* value = std::getenv("CONTPROF_DISABLE");
  // Whoever sets this wants the recorder gone, however they spell it.
  return value != nullptr && parse_flag(value).value_or(true);
}

}  // namespace contprof
