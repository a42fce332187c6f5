#include "fr_dump/analysis/explain/requests/life.h"

#include <cmath>

namespace contprof::explain {
namespace {

using ServedKind = ServedRange::Kind;

// Gives `time` that phase, where the one that it has is to be replaced.
void overlay(RequestLife& life, Period time, Phase phase, const auto& replaces) {
  RequestLife result;
  const auto add = [&result](Period part, Phase its) {
    if (part.ns() <= 0) return;
    if (result.empty() || result.back().phase != its) return result.push_back({part, its});
    result.back().time.end_ns = part.end_ns;
  };
  const IntervalSet changed(time);
  for (const LifePart& old : life) {
    changed.split(
        old.time, [&](Period part, Period) { add(part, replaces(old.phase) ? phase : old.phase); },
        [&](Period part) { add(part, old.phase); });
  }
  life = std::move(result);
}

// A request that decodes has a token from one of the batches that are in flight at any time. This
// is when the last of those was done.
std::int64_t next_token_due(const EngineLog& engine, Period wait) {
  std::int64_t in_flight = 1;
  std::map<std::int64_t, std::int64_t> done_at;
  engine.steps.each(wait, [&](Period, const EngineStep& step) {
    in_flight = std::max(in_flight, step.launched - step.awaited + 1);
    const Batch& batch = engine.batch(step.awaited);
    if (batch.size > batch.prefills) done_at[step.awaited] = step.time.end_ns;
  });
  return std::ssize(done_at) > in_flight ? std::next(done_at.begin(), in_flight)->second
                                         : wait.end_ns;
}

}  // namespace

RequestLife life_of(const ServedRange& range, const EngineLog& engine) {
  const Period all = range.time;
  if (range.kind == ServedKind::kStep) return {{all, Phase::kDecode}};
  const bool is_new = range.kind != ServedKind::kNextToken;
  RequestLife life{{all, is_new ? Phase::kSent : Phase::kDecode}};
  const auto any = [](Phase) { return true; };
  const auto from = [all](std::int64_t ns) { return Period{std::min(ns, all.end_ns), all.end_ns}; };
  std::int64_t decodes_since = all.begin_ns;
  for (const auto& [ns, phase] : engine.changes) {
    // What came earlier is of another request with the same id.
    if (ns >= all.end_ns || (is_new && ns < all.begin_ns)) continue;
    const bool has_its_token = range.kind == ServedKind::kFirstToken && phase == Phase::kDecode;
    overlay(life, from(ns), has_its_token ? Phase::kSending : phase, any);
    decodes_since = std::max(decodes_since, ns);
  }
  if (!is_new) {
    overlay(life, from(next_token_due(engine, from(decodes_since))), Phase::kSending,
            [](Phase old) { return old == Phase::kDecode; });
  }
  for (const Work& grammar : engine.grammars) {
    // The scheduler looks at a grammar only once it has room for the request.
    if (!range.request.matches(grammar.id)) continue;
    overlay(life, from(grammar.time.end_ns), Phase::kQueued,
            [](Phase old) { return old == Phase::kGrammar; });
  }
  for (const Work& grammar : engine.grammars) {
    if (!range.request.matches(grammar.id)) continue;
    overlay(life, grammar.time, Phase::kGrammar,
            [](Phase old) { return old == Phase::kSent || old == Phase::kQueued; });
  }
  const std::int64_t arrived_ns = all.begin_ns + std::llround(range.proxy_ms * 1e6);
  overlay(life, {all.begin_ns, arrived_ns}, Phase::kProxy, any);
  overlay(life, {arrived_ns, arrived_ns + std::llround(range.tokenise_ms * 1e6)}, Phase::kTokenise,
          any);
  // An engine takes new requests between any two steps, so this one was elsewhere.
  constexpr std::ptrdiff_t kStepsToArrive = 3;
  if (const auto sent = std::ranges::find(life, Phase::kSent, &LifePart::phase);
      sent != life.end()) {
    const auto step = engine.steps.after(sent->time.begin_ns);
    if (engine.steps.items.end() - step > kStepsToArrive) {
      overlay(life, from(step[kStepsToArrive].time.end_ns), Phase::kUnknown,
              [](Phase old) { return old == Phase::kSent; });
    }
  }
  for (const Period pause : engine.pauses.items) overlay(life, pause, Phase::kPaused, any);
  return life;
}

}  // namespace contprof::explain
