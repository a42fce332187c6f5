#include <fmt/core.h>

#include <bit>
#include <new>
#include <utility>

#include "contprof/contprof.h"
#include "recorder/ring/current.h"
#include "recorder/ring/span.h"
#include "runtime/runtime.h"

namespace contprof {
namespace {

std::string_view pack(Args args, ArgsBuilder& builder) {
  for (const Arg& arg : args) {
    if (const auto* flag = std::get_if<bool>(&arg.value)) builder.add(arg.key, *flag);
    if (const auto* whole = std::get_if<std::int64_t>(&arg.value)) builder.add(arg.key, *whole);
    if (const auto* real = std::get_if<double>(&arg.value)) builder.add(arg.key, *real);
    if (const auto* text = std::get_if<std::string_view>(&arg.value)) builder.add(arg.key, *text);
  }
  return finished(builder);
}

// Through text, so that every route has the same limits and messages.
TriggerHandle add_rule(const Settings& settings) {
  const RuleOptions checked = parse_rule(settings);
  start();
  return TriggerHandle(Runtime::instance().add_rules(checked));
}

}  // namespace

inline namespace v1 {

void start(const Settings& settings) { Runtime::instance().start(settings); }

void stop() { Runtime::instance().stop(); }

void TriggerHandle::remove() const { Runtime::instance().remove_rules(id_); }

TriggerHandle trigger_on(const LatencyRule& rule) {
  return add_rule({{"latency_ms", fmt::format("{}", rule.latency_ms)},
                   {"span", rule.span},
                   {"after_s", fmt::format("{}", rule.after_s)},
                   {"cooldown_s", fmt::format("{}", rule.cooldown_s)}});
}

TriggerHandle trigger_on(const StallRule& rule) {
  return add_rule({{"stall_s", fmt::format("{}", rule.stall_s)}, {"span", rule.span}});
}

TriggerHandle trigger_on(const CollectiveTimeoutRule& rule) {
  return add_rule({{"collective_timeout_s", fmt::format("{}", rule.collective_timeout_s)}});
}

TriggerHandle trigger_on(const OutlierRule& rule) {
  return add_rule({{"outliers", fmt::format("{}", rule.outliers)},
                   {"span", rule.span},
                   {"after_s", fmt::format("{}", rule.after_s)},
                   {"cooldown_s", fmt::format("{}", rule.cooldown_s)}});
}

std::optional<std::filesystem::path> dump(std::string_view reason) {
  const std::string path = Runtime::instance().dump({"call", std::string(reason)}).get();
  if (path.empty()) return std::nullopt;
  return path;
}

std::string stats() { return Runtime::instance().stats(); }

Span::Span(std::string_view name, Args args) noexcept {
  if (!is_recording()) return;
  ArgsBuilder builder;
  const std::string_view packed = pack(args, builder);
  const OpenSpan open = begin_span(name, packed);
  state_ = std::bit_cast<decltype(state_)>(open);
  if (open.ref && name.size() + packed.size() <= sizeof(OpenEntry::text)) return;
  try {
    name_ = name;
    args_ = packed;
  } catch (const std::bad_alloc&) {
    count_loss(Loss::kTextCut);
  }
}

Span::Span(Span&& other) noexcept { *this = std::move(other); }

Span& Span::operator=(Span&& other) noexcept {
  if (this == &other) return *this;
  end();
  state_ = std::exchange(other.state_, {});
  name_ = std::move(other.name_);
  args_ = std::move(other.args_);
  return *this;
}

void Span::end() noexcept {
  end_span(std::bit_cast<OpenSpan>(std::exchange(state_, {})), name_, args_);
}

void step() noexcept { record_step(); }

void observe(std::string_view name, double ms, Args args) noexcept {
  ArgsBuilder builder;
  record_observation(name, ms, pack(args, builder));
}

void mark(std::string_view name, Args args) noexcept {
  ArgsBuilder builder;
  record_mark(name, pack(args, builder));
}

void counter(std::string_view name, double value) noexcept { record_counter(name, value); }

ExpectSlow::ExpectSlow() : token_(Runtime::instance().enter_slow()) {}

ExpectSlow::~ExpectSlow() { Runtime::instance().leave_slow(token_); }

}  // namespace v1
}  // namespace contprof
