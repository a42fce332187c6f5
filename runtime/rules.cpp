#include "runtime/rules.h"

#include "triggers/slow_range_rule.h"

namespace contprof {

std::vector<std::shared_ptr<const Rule>> make_rules(const RuleOptions& options) {
  std::vector<std::shared_ptr<const Rule>> rules;
  const auto add_latency_rule = [&](double ms, const std::string& pattern) {
    if (ms == 0) return;
    const RuleTiming timing{ticks_from_ms(ms), ticks_from_seconds(options.after_s),
                            ticks_from_seconds(options.cooldown_s)};
    rules.push_back(std::make_shared<SlowRangeRule>(timing, pattern));
  };
  add_latency_rule(options.latency_ms, options.span);
  add_latency_rule(options.ttft_ms, "ttft");
  add_latency_rule(options.itl_ms, "itl");
  add_latency_rule(options.step_ms, "step");
  add_latency_rule(options.step_ms, "engine_step");
  return rules;
}

}  // namespace contprof
