// Options has every option, whether it comes as an argument, an environment variable or a flag.
#pragma once

#include <csignal>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "contprof/contprof.h"
#include "recorder/sources/cuda/settings.h"
#include "recorder/sources/heap/heap_source.h"
#include "recorder/sources/native_stacks/stacks.h"
#include "recorder/sources/torch/torch_source.h"
#include "triggers/rules/rule.h"

namespace contprof {

// These percentages stand for "on", and are those of `auto`.
inline constexpr double kUsualMemory = 90;
inline constexpr double kUsualSlowdown = 10;

// Each limit above 0 gives a rule. One below 0 was turned off, so `automatic` does not choose it.
struct RuleOptions {
  double latency_ms = 0;
  double ttft_ms = 0;
  double itl_ms = 0;
  double step_ms = 0;
  double stall_s = 0;
  double collective_timeout_s = 0;
  double outliers = 0;   // how many times slower than usual
  double memory = 0;     // percent of the limit
  double slowdown = 0;   // percent
  double automatic = 0;  // 1 for the option `auto`
  std::string span;      // narrows latency_ms, stall_s, outliers and slowdown
  double after_s = 1;
  double cooldown_s = 60;

  bool operator==(const RuleOptions&) const = default;
};

std::vector<std::shared_ptr<const Rule>> make_rules(const RuleOptions& options);

enum class SigtermDump : std::uint8_t { kOff, kIfOverdue, kAlways };

struct Options {
  double window_s = 300;
  std::uint64_t buffer = std::uint64_t{128} << 20;
  bool buffer_is_default = true;
  std::uint64_t helper_buffer = std::uint64_t{4} << 20;
  bool is_helper = false;  // such as a DataLoader worker; no option sets it
  std::string ring_dir;
  std::string job;
  std::string dump_dir = "contprof-dumps";
  std::uint64_t dump_max = std::uint64_t{2} << 30;
  unsigned dump_mode = 0600;
  int dump_signal = SIGUSR2;  // 0 for none
  bool dump_on_crash = true;
  bool exception_text = false;
  SigtermDump dump_on_sigterm = SigtermDump::kIfOverdue;
  bool dump_on_exit = false;
  std::string on_dump;  // a shell command
  bool explain = true;
  std::string on_incident;  // a shell command
  std::string labels;       // as ControlBlock::labels has them
  std::string stream_dir;
  std::uint64_t stream_max = std::uint64_t{2} << 30;
  double stream_age_s = 7 * 86400;
  native_stacks::CaptureMode native_stacks = native_stacks::CaptureMode::kBlocked;
  std::optional<double> sample_hz;  // with none, it follows the work
  torch::TorchMode torch = torch::TorchMode::kAuto;
  bool shapes = false;
  bool memory_by_op = false;
  double max_overhead = 0;  // percent; 0 for no budget
  bool gc = true;
  bool counters = true;
  heap::Sampling heap_sampling = heap::Sampling::kWhileGrowing;
  bool allow_cycle_counter = true;
  cuda::GpuSettings gpu;
  bool nvtx = true;
  bool collectives = true;
  bool nccl_plugin = false;
  bool all_ranks = false;  // every trigger dumps all ranks, not only a collective's timeout
  RuleOptions rules;       // that start() installs

  bool operator==(const Options&) const = default;
};

struct OptionSpec {
  std::string_view name;
  std::string_view meaning;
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
RuleOptions parse_rule(const Settings& settings);

// The program may change its directory later.
void make_paths_absolute(Options& options);

// Whether CONTPROF_DISABLE is set.
bool is_disabled();

}  // namespace contprof
