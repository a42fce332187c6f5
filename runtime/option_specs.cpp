// A new option is a field of Options and a line here.
#include <array>
#include <charconv>
#include <limits>

#include "base/environment.h"
#include "base/process.h"
#include "base/quantities.h"
#include "base/text.h"
#include "recorder/ring/control_block.h"
#include "recorder/ring/layout.h"
#include "runtime/options.h"

namespace contprof {
namespace {

using Text = std::string_view;

constexpr double kYear = 365 * 86400.0;
constexpr double kTurnedOff = -1;
constexpr double kPebibyte = 0x1p50;
constexpr Text kLimitInMs = "a number of milliseconds above 0, a duration such as 2s, or off";

template <typename T>
bool set_within(T& field, std::optional<double> value, double low, double high) {
  if (!value || *value < low || *value > high) return false;
  field = static_cast<T>(*value);
  return true;
}

bool is_off(Text value) { return parse_flag(value) == false; }

bool set_path(std::string& field, Text value) {
  if (value.find('\0') != Text::npos) return false;
  field = expand_home(value);
  return true;
}

// Not is_off(), since "0" and "false" are a folder and a command that people do use.
bool means_none(Text value) { return normalized(value) == "off" || normalized(value) == "none"; }

bool set_path_or_none(std::string& field, Text value) {
  return set_path(field, means_none(value) ? "" : value);
}

template <std::string Options::*command>
bool set_command(Options& options, Text value) {
  options.*command = means_none(value) ? "" : value;
  return value.find('\0') == Text::npos;
}

bool set_labels(Options& options, Text value) {
  options.labels.clear();
  if (means_none(value)) return true;
  if (value.find('\0') != Text::npos) return false;
  for (const Text label : split(value, ',')) {
    if (trimmed(label).empty()) continue;
    const std::size_t equals = label.find('=');
    if (equals == Text::npos || trimmed(label.substr(0, equals)).empty()) return false;
    for (const Text word : {label.substr(0, equals), label.substr(equals + 1)})
      options.labels.append(trimmed(word)).push_back('\0');
  }
  return options.labels.size() <= kLabelsBytes;
}

bool set_ring_size(std::uint64_t& bytes, Text value) {
  const bool valid = set_within(bytes, parse_bytes(value), kSmallestRing, kLargestRing);
  bytes -= bytes % kSmallestChunk;
  return valid;
}

bool set_buffer(Options& options, Text value) {
  options.buffer_is_default = false;
  return set_ring_size(options.buffer, value);
}

bool set_signal(Options& options, Text value) {
  options.dump_signal = spare_signal(normalized(value)).value_or(0);
  return options.dump_signal != 0 || is_off(value);
}

bool set_mode(Options& options, Text value) {
  std::string digits = normalized(value);
  if (digits.starts_with("0o")) digits.erase(0, 2);
  const char* end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, options.dump_mode, 8);
  return parsed.ec == std::errc() && parsed.ptr == end && options.dump_mode <= 0777 &&
         (options.dump_mode & 0400) != 0;
}

bool set_torch(Options& options, Text value) {
  const std::string word = normalized(value);
  options.torch = word == "trust" ? torch::TorchMode::kTrust
                  : is_off(word)  ? torch::TorchMode::kOff
                                  : torch::TorchMode::kAuto;
  return word == "trust" || word == "auto" || parse_flag(word).has_value();
}

bool set_clock(Options& options, Text value) {
  options.allow_cycle_counter = normalized(value) == "auto";
  return options.allow_cycle_counter || normalized(value) == "monotonic";
}

bool set_gpu(Options& options, Text value) {
  const std::string word = normalized(value);
  options.gpu.mode = word == "kernels"  ? cuda::GpuMode::kKernels
                     : word == "graphs" ? cuda::GpuMode::kGraphs
                     : is_off(word)     ? cuda::GpuMode::kOff
                                        : cuda::GpuMode::kFull;
  return word == "kernels" || word == "graphs" || word == "full" || parse_flag(word).has_value();
}

bool set_gpu_fraction(Options& options, Text value) {
  std::optional<double> fraction = parse_number(value, "%");
  if (fraction && value.find('%') != Text::npos) *fraction /= 100;
  return set_within(options.gpu.fraction, fraction, 0.001, 1);
}

bool set_gpu_fraction_of(Options& options, Text value) {
  options.gpu.fraction_of_steps = normalized(value) == "steps";
  return options.gpu.fraction_of_steps || normalized(value) == "time";
}

template <bool Options::*flag>
bool set_flag(Options& options, Text value) {
  options.*flag = !is_off(value);
  return parse_flag(value).has_value();
}

// Not is_off(): a limit of 0 is more likely a slip than a wish for no rule.
bool means_no_rule(Text value) { return is_off(value) && !parse_number(value); }

template <double RuleOptions::*limit>
bool set_limit_ms(Options& options, Text value) {
  options.rules.*limit = 0;
  const std::optional<double> seconds = parse_seconds(value, 1e-3);
  return means_no_rule(value) ||
         (seconds && set_within(options.rules.*limit, *seconds * 1e3, 1e-3, kYear * 1e3));
}

bool set_stall(Options& options, Text value) {
  options.rules.stall_s = kTurnedOff;
  return means_no_rule(value) ||
         set_within(options.rules.stall_s, parse_seconds(value), 0.1, kYear);
}

// 0 leaves the default rule in force, so "off" is a limit that is never reached.
bool set_collective_timeout(Options& options, Text value) {
  options.rules.collective_timeout_s = std::numeric_limits<double>::infinity();
  return means_no_rule(value) ||
         set_within(options.rules.collective_timeout_s, parse_seconds(value), 0.1, kYear);
}

bool set_outliers(Options& options, Text value) {
  constexpr double kUsualFactor = 5;
  const std::optional<bool> flag = parse_flag(value);
  options.rules.outliers = flag == true ? kUsualFactor : kTurnedOff;
  return flag || set_within(options.rules.outliers, parse_number(value, "x"), 1.5, 1e6);
}

bool set_sigterm(Options& options, Text value) {
  const std::string word = normalized(value);
  options.dump_on_sigterm = word == "overdue" ? SigtermDump::kIfOverdue
                            : is_off(word)    ? SigtermDump::kOff
                                              : SigtermDump::kAlways;
  return word == "overdue" || word == "always" || parse_flag(word).has_value();
}

bool set_native_stacks(Options& options, Text value) {
  const std::string word = normalized(value);
  options.native_stacks = word == "all"  ? native_stacks::CaptureMode::kAll
                          : is_off(word) ? native_stacks::CaptureMode::kOff
                                         : native_stacks::CaptureMode::kBlocked;
  return word == "all" || word == "blocked" || parse_flag(word).has_value();
}

bool set_sample_hz(Options& options, Text value) {
  options.sample_hz.reset();
  return normalized(value) == "auto" ||
         set_within(options.sample_hz, is_off(value) ? 0 : parse_number(value, "hz"), 0, 1000);
}

bool set_heap_sampling(Options& options, Text value) {
  const bool is_auto = normalized(value) == "auto";
  options.heap_sampling = is_auto         ? heap::Sampling::kWhileGrowing
                          : is_off(value) ? heap::Sampling::kOff
                                          : heap::Sampling::kAlways;
  return is_auto || parse_flag(value).has_value();
}

// A fraction such as 0.9 is a slip, and would fire at once.
bool set_percent(double& field, Text value, double usual, double highest) {
  const bool is_on = parse_flag(value) == true && !parse_number(value);
  field = is_on ? usual : kTurnedOff;
  return is_on || means_no_rule(value) || set_within(field, parse_number(value, "%"), 2, highest);
}

bool set_auto(Options& options, Text value) {
  options.rules.automatic = is_off(value) ? 0 : 1;
  return parse_flag(value).has_value();
}

bool set_job(Options& options, Text value) {
  constexpr std::size_t kLongest = 120;
  options.job = value;
  return value.size() <= kLongest && value.find('\0') == Text::npos;
}

bool set_max_overhead(Options& options, Text value) {
  options.max_overhead = 0;
  return means_no_rule(value) ||
         set_within(options.max_overhead, parse_number(value, "%"), 0.1, 100);
}

constexpr std::array kSpecs{
    OptionSpec{
        "window", "how far back a dump reaches", "a duration from 100ms to 365d, such as 90s or 5m",
        [](Options& o, Text v) { return set_within(o.window_s, parse_seconds(v), 0.1, kYear); }},
    OptionSpec{"buffer", "the size of the ring", "a size from 1MiB to 64GiB, such as 64MiB",
               set_buffer},
    OptionSpec{"dump_dir", "where dumps go", "a folder",
               [](Options& o, Text v) { return !v.empty() && set_path(o.dump_dir, v); }},
    OptionSpec{"sample_hz", "Python stack samples a second", "auto, or a rate from 0 (off) to 1000",
               set_sample_hz},
    OptionSpec{"dump_signal", "the signal that asks for a dump",
               "a spare signal such as SIGUSR1, SIGUSR2 or SIGRTMIN+1, or none", set_signal},
    OptionSpec{"ring_dir", "where the ring's file goes", "a folder",
               [](Options& o, Text v) { return set_path_or_none(o.ring_dir, v); }},
    OptionSpec{
        "dump_max", "delete old dumps beyond this total", "a size from 1KiB, such as 2GiB",
        [](Options& o, Text v) { return set_within(o.dump_max, parse_bytes(v), 1024, kPebibyte); }},
    OptionSpec{"dump_mode", "the permissions of dumps",
               "an octal file mode that lets the owner read, such as 640", set_mode},
    OptionSpec{"torch", "record torch's ops", "auto, trust or off", set_torch},
    OptionSpec{"shapes", "record each op's input sizes", "on or off", set_flag<&Options::shapes>},
    OptionSpec{"memory_by_op", "record each op's allocations", "on or off",
               set_flag<&Options::memory_by_op>},
    OptionSpec{"max_overhead", "the most CPU time to spend on recording",
               "a percentage from 0.1 to 100, such as 2, or off", set_max_overhead},
    OptionSpec{"gc", "record garbage collections", "on or off", set_flag<&Options::gc>},
    OptionSpec{"counters", "record memory, page faults and throttling", "on or off",
               set_flag<&Options::counters>},
    OptionSpec{"heap_sampling", "sample allocations while memory grows", "auto, on or off",
               set_heap_sampling},
    OptionSpec{"clock", "the clock of events", "auto or monotonic", set_clock},
    OptionSpec{"gpu", "what to record of the GPU", "full, kernels, graphs or off", set_gpu},
    OptionSpec{"gpu_fraction", "record the GPU only for this share",
               "a fraction from 0.001 to 1, or a percentage", set_gpu_fraction},
    OptionSpec{"gpu_fraction_of", "what gpu_fraction is a share of", "time or steps",
               set_gpu_fraction_of},
    OptionSpec{"cupti_dir", "where to find CUPTI", "the folder that holds libcupti",
               [](Options& o, Text v) { return set_path_or_none(o.gpu.cupti_dir, v); }},
    OptionSpec{"nvtx", "record NVTX ranges", "on or off", set_flag<&Options::nvtx>},
    OptionSpec{"collectives", "record torch.distributed's calls", "on or off",
               set_flag<&Options::collectives>},
    OptionSpec{"nccl_plugin", "record direct calls of NCCL", "on or off",
               set_flag<&Options::nccl_plugin>},
    OptionSpec{"all_ranks", "let every trigger dump all hosts", "on or off",
               set_flag<&Options::all_ranks>},
    OptionSpec{"native_stacks", "the threads whose native stacks are taken", "blocked, all or off",
               set_native_stacks},
    OptionSpec{"helper_buffer", "the ring of each DataLoader or pool worker",
               "a size from 1MiB to 64GiB, such as 4MiB",
               [](Options& o, Text v) { return set_ring_size(o.helper_buffer, v); }},
    OptionSpec{"job", "processes with the same job dump together", "a name of up to 120 bytes",
               set_job},
    OptionSpec{"dump_on_crash", "dump at a fatal signal or an uncaught exception", "on or off",
               set_flag<&Options::dump_on_crash>},
    OptionSpec{"exception_text", "keep exceptions' messages", "on or off",
               set_flag<&Options::exception_text>},
    OptionSpec{"dump_on_sigterm", "when SIGTERM dumps", "overdue, always or off", set_sigterm},
    OptionSpec{"dump_on_exit", "dump at every exit", "on or off", set_flag<&Options::dump_on_exit>},
    OptionSpec{"on_dump", "run after each dump", "a shell command, which is given the dump's path",
               set_command<&Options::on_dump>},
    OptionSpec{"explain", "explain each incident in the log", "on or off",
               set_flag<&Options::explain>},
    OptionSpec{"on_incident", "run after each explanation",
               "a shell command, which is given the path of the incident's JSON",
               set_command<&Options::on_incident>},
    OptionSpec{"labels", "put in every dump",
               "pairs such as model=llama,zone=a, of up to 500 bytes in all", set_labels},
    OptionSpec{"stream_dir", "also write all events to files here", "a folder",
               [](Options& o, Text v) { return set_path_or_none(o.stream_dir, v); }},
    OptionSpec{"stream_max", "delete old stream files beyond this total",
               "a size from 1MiB, such as 2GiB",
               [](Options& o, Text v) {
                 return set_within(o.stream_max, parse_bytes(v), 0x1p20, kPebibyte);
               }},
    OptionSpec{
        "stream_age", "delete stream files older than this",
        "a duration from 1s to 365d, such as 7d",
        [](Options& o, Text v) { return set_within(o.stream_age_s, parse_seconds(v), 1, kYear); }},

    OptionSpec{"latency_ms", "dump when a span, step or op takes longer", kLimitInMs,
               set_limit_ms<&RuleOptions::latency_ms>, true},
    OptionSpec{"ttft_ms", "dump when a first token takes longer", kLimitInMs,
               set_limit_ms<&RuleOptions::ttft_ms>, true},
    OptionSpec{"itl_ms", "dump when a next token takes longer", kLimitInMs,
               set_limit_ms<&RuleOptions::itl_ms>, true},
    OptionSpec{"step_ms", "dump when a step takes longer", kLimitInMs,
               set_limit_ms<&RuleOptions::step_ms>, true},
    OptionSpec{"stall_s", "dump when open work makes no progress for this long",
               "a number of seconds from 0.1, a duration such as 2m, or off", set_stall, true},
    OptionSpec{"collective_timeout_s", "dump when a collective takes longer",
               "a number of seconds from 0.1, a duration such as 2m, or off",
               set_collective_timeout, true},
    OptionSpec{"outliers", "dump when work is far slower than usual",
               "on, off, or how many times slower than usual, from 1.5", set_outliers, true},
    OptionSpec{"memory", "dump near the memory limit",
               "a percentage of the memory limit from 2 to 100, such as 90, or off",
               [](Options& o, Text v) { return set_percent(o.rules.memory, v, kUsualMemory, 100); },
               true},
    OptionSpec{
        "slowdown", "dump when work becomes and stays this much slower",
        "a percentage from 2 to 10000, such as 15, or off",
        [](Options& o, Text v) { return set_percent(o.rules.slowdown, v, kUsualSlowdown, 1e4); },
        true},
    OptionSpec{"auto", "dump hangs, outliers, slowdowns, memory and NaNs, with learnt limits",
               "on or off", set_auto, true},
    OptionSpec{"span", "watch only work with this name", "a name or a wildcard, such as decode*",
               [](Options& o, Text v) { return (o.rules.span = v).find('\0') == Text::npos; },
               true},
    OptionSpec{
        "after_s", "how long after slow work to dump", "a number of seconds from 0 to 3600",
        [](Options& o, Text v) { return set_within(o.rules.after_s, parse_seconds(v), 0, 3600); },
        true},
    OptionSpec{"cooldown_s", "the least time between a rule's dumps",
               "a number of seconds from 0, or a duration such as 5m",
               [](Options& o, Text v) {
                 return set_within(o.rules.cooldown_s, parse_seconds(v), 0, kYear);
               },
               true},
};

}  // namespace

std::span<const OptionSpec> option_specs() { return kSpecs; }

}  // namespace contprof
