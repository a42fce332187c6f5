#include "runtime/changes.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "base/quantities.h"
#include "base/text.h"
#include "triggers/rules/builtin_rules.h"

namespace contprof {
namespace {

constexpr std::array<std::string_view, 6> kFixedByRing{"window",   "buffer", "helper_buffer",
                                                       "ring_dir", "clock",  "job"};
// Whoever can write a ring, as from a container that shares /dev/shm, must not get to run code.
constexpr std::array<std::string_view, 3> kNamesCode{"on_dump", "on_incident", "cupti_dir"};

const std::map<std::string, double RuleOptions::*>& limit_fields() {
  static const std::map<std::string, double RuleOptions::*> fields{
      {"latency_ms", &RuleOptions::latency_ms},
      {"ttft_ms", &RuleOptions::ttft_ms},
      {"itl_ms", &RuleOptions::itl_ms},
      {"step_ms", &RuleOptions::step_ms},
      {"stall_s", &RuleOptions::stall_s},
      {"outliers", &RuleOptions::outliers},
      {"memory", &RuleOptions::memory},
      {"slowdown", &RuleOptions::slowdown},
      {"auto", &RuleOptions::automatic},
      {"collective_timeout_s", &RuleOptions::collective_timeout_s}};
  return fields;
}

constexpr std::array<std::string_view, 4> kChosenByAuto{"stall_s", "outliers", "memory",
                                                        "slowdown"};

// As an argument, a flag or an environment variable spells it.
std::string option_name(std::string_view typed) {
  std::string name = normalized(typed);
  std::replace(name.begin(), name.end(), '-', '_');
  name.erase(0, name.find_first_not_of('_'));
  constexpr std::string_view kOfVariable = "contprof_";
  return name.starts_with(kOfVariable) ? name.substr(kOfVariable.size()) : name;
}

}  // namespace

ControlCommand parse_change(const std::vector<std::string>& words) {
  const std::string verb = words.empty() ? "" : words.front();
  if (words.size() == 1 && verb == "status") return {};
  if (words.size() == 1 && (verb == "pause" || verb == "resume")) return {verb == "pause", {}};
  if (words.size() < 2 || verb != "set") {
    throw std::invalid_argument("give pause, resume, status, or set NAME=VALUE");
  }
  ControlCommand change;
  for (const std::string& word : std::span(words).subspan(1)) {
    const std::size_t equals = word.find('=');
    if (equals == std::string::npos) {
      throw std::invalid_argument("'" + printable(word) +
                                  "' has no value; write NAME=VALUE, with no spaces");
    }
    const std::string name = option_name(word.substr(0, equals));
    if (std::ranges::count(kFixedByRing, name) + std::ranges::count(kNamesCode, name) != 0) {
      throw std::invalid_argument(name +
                                  " cannot be changed from outside; set it at the program's start");
    }
    change.settings[name] = word.substr(equals + 1);
  }
  return change;
}

void check_change(const std::vector<std::string>& words) {
  RuleSets sets;
  apply_to_rules(parse_change(words).settings, kRulesOfOptions + 1, sets);
}

void apply_to_options(const Settings& settings, Options& options) {
  const RuleOptions rules = options.rules;
  apply(settings, options);
  make_paths_absolute(options);
  options.rules = rules;
}

void apply_to_rules(const Settings& settings, RuleId unused_id, RuleSets& sets) {
  Options parsed;
  apply(settings, parsed);
  const RuleOptions& wanted = parsed.rules;
  const auto is_meant = [&](const RuleOptions& set) {
    return !settings.contains("span") || set.span == wanted.span;
  };

  bool changes_rules = settings.contains("after_s") || settings.contains("cooldown_s");
  for (const auto& [name, limit] : limit_fields()) {
    if (!settings.contains(name)) continue;
    changes_rules = true;
    bool is_placed = wanted.*limit <= 0;
    for (auto& [id, set] : sets) {
      const bool is_of_auto = set.automatic != 0 && std::ranges::count(kChosenByAuto, name) != 0;
      if ((set.*limit <= 0 && !is_of_auto) || !is_meant(set)) continue;
      set.*limit = wanted.*limit;
      is_placed = true;
    }
    if (is_placed) continue;
    RuleOptions& home =
        sets[sets[kRulesOfOptions].span == wanted.span ? kRulesOfOptions : unused_id];
    home.span = wanted.span;
    home.*limit = wanted.*limit;
  }
  if (settings.contains("span") && !changes_rules) {
    throw std::invalid_argument(
        "span only says which rule is meant; give a limit too, such as latency_ms=80");
  }
  for (auto& [id, set] : sets) {
    if (settings.contains("after_s") && is_meant(set)) set.after_s = wanted.after_s;
    if (settings.contains("cooldown_s") && is_meant(set)) set.cooldown_s = wanted.cooldown_s;
  }
}

std::string describe_state(bool paused, const RuleSets& sets,
                           const std::map<std::string, std::string>& sources) {
  std::string text = paused ? "paused" : "recording";
  for (const auto& [id, set] : sets) {
    std::string last;  // the rules of `auto` share a description
    for (const auto& rule : make_rules(set)) {
      if (std::exchange(last, rule->describe()) != rule->describe())
        text += "\nrule " + printable(last);
    }
  }
  const auto collectives = sources.find("collectives");
  if (collectives != sources.end() && collectives->second == "on" &&
      std::ranges::all_of(sets, [](auto& set) { return set.second.collective_timeout_s == 0; })) {
    text += "\nrule " + CollectiveRule(kDefaultCollectiveLimit).describe();
  }
  if (paused) return text;
  for (const auto& [name, status] : sources) text += "\n" + name + " is " + printable(status);
  return text;
}

}  // namespace contprof
