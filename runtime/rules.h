// From options to rules.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "triggers/rules/rule.h"

namespace contprof {

// Each limit that is not 0 gives a rule.
struct RuleOptions {
  double latency_ms = 0;
  double ttft_ms = 0;
  double itl_ms = 0;
  double step_ms = 0;
  double stall_s = 0;
  double collective_timeout_s = 0;
  double outliers = 0;  // how many times slower than usual
  std::string span;     // narrows latency_ms, stall_s and outliers
  double after_s = 1;
  double cooldown_s = 60;

  bool operator==(const RuleOptions&) const = default;
};

std::vector<std::shared_ptr<const Rule>> make_rules(const RuleOptions& options);

}  // namespace contprof
