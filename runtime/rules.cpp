#include "runtime/rules.h"

#include <cmath>

#include "triggers/rules/collective_rule.h"
#include "triggers/rules/slow_range_rule.h"
#include "triggers/rules/stuck_range_rule.h"
#include "triggers/rules/unusual_range_rule.h"

namespace contprof {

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
  if (options.stall_s != 0) {
    const RuleTiming timing{ticks_from_seconds(options.stall_s), 0, cooldown};
    rules.push_back(std::make_shared<StuckRangeRule>(timing, options.span));
  }
  if (const double limit_s = options.collective_timeout_s; limit_s != 0) {
    rules.push_back(std::make_shared<CollectiveRule>(
        std::isinf(limit_s) ? kNever : ticks_from_seconds(limit_s)));
  }
  if (options.outliers != 0) {
    rules.push_back(
        std::make_shared<UnusualRangeRule>(options.outliers, after, cooldown, options.span));
  }
  return rules;
}

}  // namespace contprof
