// Every option, whether it comes as an argument, an environment variable or a flag.
#pragma once

#include <csignal>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "contprof/contprof.h"
#include "recorder/cuda/settings.h"
#include "recorder/torch/torch_source.h"
#include "triggers/rule.h"

namespace contprof {

struct Options {
  double window_s = 300;
  std::uint64_t buffer = std::uint64_t{128} << 20;
  bool buffer_is_default = true;
  std::string ring_dir;
  std::string dump_dir = "contprof-dumps";
  std::uint64_t dump_max = std::uint64_t{2} << 30;
  unsigned dump_mode = 0600;
  int dump_signal = SIGUSR2;  // 0 for none
  double sample_hz = 100;
  TorchMode torch = TorchMode::kAuto;
  bool allow_cycle_counter = true;
  cuda::GpuSettings gpu;
  bool nvtx = true;

  // The rule that start() installs, if latency_ms is not 0.
  double latency_ms = 0;
  std::string span;
  double after_s = LatencyRule().after_s;
  double cooldown_s = LatencyRule().cooldown_s;

  bool operator==(const Options&) const = default;
  LatencyRule rule() const { return {latency_ms, span, after_s, cooldown_s}; }
};

struct OptionSpec {
  std::string_view name;
  std::string_view expects;
  // False if the value is wrong.
  bool (*set)(Options& options, std::string_view value);
  bool is_for_rule = false;
};

std::span<const OptionSpec> option_specs();

// These throw std::invalid_argument, which names the option and what it takes.
Options options_from_environment();
void apply(const Settings& settings, Options& options);
// For trigger_on(). Settings that are left out have their defaults, not the environment's.
LatencyRule parse_rule(const Settings& settings);
std::shared_ptr<const Rule> make_rule(const LatencyRule& rule);

// CONTPROF_DISABLE.
bool is_disabled();

}  // namespace contprof
