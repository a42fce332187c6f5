#include <fmt/core.h>

#include <bit>
#include <cstddef>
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

// A Span's state is an OpenSpan, as words.
constexpr std::size_t kEpoch = offsetof(OpenSpan, epoch) / sizeof(std::uint64_t);
constexpr std::size_t kRef = offsetof(OpenSpan, ref) / sizeof(std::uint64_t);

// A bit_cast would go through memory, and stall on loading as one what was stored as two.
constexpr std::uint64_t word_of(OpenRef ref) { return std::uint64_t{ref.state} << 32 | ref.index; }
static_assert(std::bit_cast<OpenRef>(word_of({1, 2})).index == 1);

// Copies the text that the ring cannot keep while the span is open.
[[gnu::noinline]] OpenSpan begin_keeping_text(std::string_view name, Args args,
                                              std::string& kept_name, std::string& kept_args) {
  ArgsBuilder builder;
  const std::string_view packed = pack(args, builder);
  const OpenSpan open = begin_span(name, packed);
  if (open.ref && name.size() + packed.size() <= sizeof(OpenEntry::text)) return open;
  try {
    kept_name = name;
    kept_args = packed;
  } catch (const std::bad_alloc&) {
    count_loss(Loss::kTextCut);
  }
  return open;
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

TriggerHandle trigger_on(const MemoryRule& rule) {
  return add_rule({{"memory", fmt::format("{}", rule.memory)},
                   {"cooldown_s", fmt::format("{}", rule.cooldown_s)}});
}

TriggerHandle trigger_on(const SlowdownRule& rule) {
  return add_rule({{"slowdown", fmt::format("{}", rule.slowdown)},
                   {"span", rule.span},
                   {"cooldown_s", fmt::format("{}", rule.cooldown_s)}});
}

TriggerHandle trigger_on(const AutoRule& /*rule*/) { return add_rule({{"auto", "on"}}); }

std::optional<std::filesystem::path> dump(std::string_view reason) {
  const std::string path =
      Runtime::instance().dump({TriggerKind::kCall, std::string(reason)}).get();
  if (path.empty()) return std::nullopt;
  return path;
}

std::string stats() { return Runtime::instance().stats(); }

Span::Span(std::string_view name, Args args) noexcept {
  if (OpenSpan open; args.size() == 0 && try_begin_plain_span(name, open)) [[likely]] {
    state_[kEpoch] = open.epoch;
    state_[kRef] = word_of(open.ref);
  } else if (is_recording()) {
    state_ = std::bit_cast<decltype(state_)>(begin_keeping_text(name, args, name_, args_));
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

[[gnu::flatten]] void Span::end() noexcept {
  if (state_[kEpoch] == 0) return;
  if (!args_.empty() || !try_end_plain_span(state_[kEpoch], std::bit_cast<OpenRef>(state_[kRef])))
      [[unlikely]] {
    end_span(std::bit_cast<OpenSpan>(state_), name_, args_);
  }
  state_[kEpoch] = 0;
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
