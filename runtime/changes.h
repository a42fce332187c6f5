// These parse and apply what `contprof ctl` asks of a running recorder. All of them throw
// std::invalid_argument.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/options.h"
#include "triggers/rules/rule.h"

namespace contprof {

inline constexpr RuleId kRulesOfOptions = 0;
using RuleSets = std::map<RuleId, RuleOptions>;

struct ControlCommand {
  std::optional<bool> paused;
  Settings settings;
};

// "pause", "resume", "status", or "set" and any number of NAME=VALUE.
ControlCommand parse_change(const std::vector<std::string>& words);
// Finds what any recorder would refuse.
void check_change(const std::vector<std::string>& words);

// Leaves the rules as they are.
void apply_to_options(const Settings& settings, Options& options);
// A limit changes in each rule that has it, whether that came from options or from trigger_on(),
// and makes a new rule if none has. `span` narrows that to the rules with this span.
void apply_to_rules(const Settings& settings, RuleId unused_id, RuleSets& sets);

std::string describe_state(bool paused, const RuleSets& sets,
                           const std::map<std::string, std::string>& sources);

}  // namespace contprof
