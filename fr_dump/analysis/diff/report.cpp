// A comparison as text and as JSON.
#include <fmt/core.h>

#include <cmath>

#include "dump/json.h"
#include "fr_dump/analysis/diff/diff.h"
#include "fr_dump/analysis/page.h"
#include "fr_dump/model/wording.h"

namespace contprof::diff {
namespace {

struct KindNames {
  std::string_view key;
  std::string_view title;
};

constexpr std::array<KindNames, kKindCount> kKindNames{{
    {"ops", "Ops (times include nested ops)"},
    {"kernels", "Kernels, copies and memsets"},
    {"collectives", "Collectives"},
    {"spans", "Spans and annotations"},
}};

std::string signed_ms(double ms) {
  return ms == 0 ? "0" : (ms < 0 ? "-" : "+") + format_ms(std::abs(ms));
}

std::string relative_change(const Change& change) {
  if (change.a.count == 0) return "only in B";
  if (change.b.count == 0) return "only in A";
  const std::optional<double> percent = change.percent();
  if (!percent) return "";
  return *percent >= 900 ? fmt::format("x{:.0f}", 1 + *percent / 100)
                         : fmt::format("{:+.0f}%", *percent);
}

void describe_side(Page& page, std::string_view label, const Side& side) {
  std::string text = side.input;
  if (side.processes > 1) text += fmt::format(", {} processes added up", side.processes);
  if (side.steps != 0) {
    text += fmt::format(", {} of {}", counted(side.steps, "step"),
                        format_ms(side.per_step(side.steps_ms)));
  }
  page.row(label, text);
  for (const std::string& note : side.notes) page.row("", note);
}

void add_table(Page& page, const Comparison& all, std::size_t kind) {
  constexpr std::size_t kMostRows = 20;

  const std::vector<Change>& changes = all.changes[kind];
  if (changes.empty()) return;
  page.heading(std::string(kKindNames[kind].title) + (all.is_per_step ? ", per step" : ""));
  constexpr std::string_view kRow = " {:>9} {:>8} {:>8} {:>8} {:>8} {:>8} {:>8}  {}";
  page.timed(
      "change",
      fmt::format(kRow, "", "total A", "total B", "count A", "count B", "mean A", "mean B", "name"),
      /*style=*/"");
  const auto count = [&all](const Side& side, const Totals& totals) {
    if (!all.is_per_step) return std::to_string(std::llround(totals.count));
    const double per_step = side.per_step(totals.count_in_steps);
    return per_step >= 100 ? fmt::format("{:.0f}", per_step) : fmt::format("{:.3g}", per_step);
  };
  const auto time = [](const Totals& totals, double ms) {
    return totals.count != 0 ? format_ms(ms) : "-";
  };
  for (const Change& one : std::span(changes).first(std::min(changes.size(), kMostRows))) {
    page.timed(signed_ms(one.ms()),
               fmt::format(kRow, relative_change(one), time(one.a, one.a_ms), time(one.b, one.b_ms),
                           count(all.a, one.a), count(all.b, one.b), time(one.a, one.a.mean_ms()),
                           time(one.b, one.b.mean_ms()), short_text(one.name)),
               one.ms() > 0   ? Page::kWorse
               : one.ms() < 0 ? Page::kBetter
                              : "");
  }
  if (changes.size() > kMostRows) {
    page.line(
        fmt::format("  and {} smaller changes, which --json lists", changes.size() - kMostRows));
  }
}

void add_parts(Page& page, std::span<const PartChange> parts) {
  constexpr std::size_t kMostRows = 12;
  if (parts.empty()) return;
  page.heading("Parts of the step (they add up to its change)");
  constexpr std::string_view kRow = " {:>8} {:>8}  {:<12} {}";
  page.timed("change", fmt::format(kRow, "A", "B", "cause", "where"), /*style=*/"");
  const auto add_row = [&page, kRow](const PartChange& one, std::string_view cause) {
    page.timed(signed_ms(one.ms()),
               fmt::format(fmt::runtime(kRow), format_ms(one.a_ms), format_ms(one.b_ms), cause,
                           short_text(one.part.place)),
               one.ms() > 0 ? Page::kWorse : Page::kBetter);
  };
  PartChange rest;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (i < kMostRows) {
      add_row(parts[i], explain::kCauseNames[index_of(parts[i].part.cause)]);
    } else {
      rest.a_ms += parts[i].a_ms;
      rest.b_ms += parts[i].b_ms;
    }
  }
  if (parts.size() > kMostRows) add_row(rest, "the rest");
}

void add_side(Json& json, std::string_view key, const Side& side) {
  json.key(key).open('{').field("input", side.input).field("processes", side.processes);
  json.field("steps", side.steps).field("ops_recorded_share", side.ops_recorded_share);
  if (side.steps != 0) json.field("step_ms", side.per_step(side.steps_ms));
  json.field("notes", side.notes).close('}');
}

void add_totals(Json& json, std::string_view key, const Totals& totals, const Side* by_step) {
  json.key(key).open('{').field("count", static_cast<std::int64_t>(std::llround(totals.count)));
  json.field("total_ms", totals.ms);
  json.field("mean_ms", totals.mean_ms());
  if (by_step != nullptr) {
    json.field("count_per_step", by_step->per_step(totals.count_in_steps));
    json.field("ms_per_step", by_step->per_step(totals.ms_in_steps));
  }
  json.close('}');
}

void add_change(Json& json, const Change& change, const Comparison& all) {
  json.open('{').field("name", change.name).field("change_ms", change.ms());
  json.field("change_percent", change.percent());
  const bool is_in_both = change.a.count != 0 && change.b.count != 0;
  json.key("only_in").raw(is_in_both ? "null" : change.a.count != 0 ? "\"a\"" : "\"b\"");
  add_totals(json, "a", change.a, all.is_per_step ? &all.a : nullptr);
  add_totals(json, "b", change.b, all.is_per_step ? &all.b : nullptr);
  json.close('}');
}

}  // namespace

void add_text(Page& page, const Comparison& comparison) {
  const auto& [a, b, is_per_step, changes, parts] = comparison;

  describe_side(page, "A", a);
  describe_side(page, "B", b);
  if (is_per_step) {
    page.row("Step", signed_ms(b.per_step(b.steps_ms) - a.per_step(a.steps_ms)) + " from A to B");
  } else if (a.steps != 0 || b.steps != 0) {
    page.row("Step", "only one has steps, so these are totals");
  }
  add_parts(page, parts);
  bool has_any = !parts.empty();
  for (std::size_t kind = 0; kind < kKindCount; ++kind) {
    add_table(page, comparison, kind);
    has_any = has_any || !changes[kind].empty();
  }
  if (!has_any && a.ops_recorded_share > 0 && b.ops_recorded_share > 0)
    page.heading("Neither has any finished ops, kernels, collectives or spans.");
}

std::string as_json(const Comparison& comparison) {
  std::string text;
  Json json(text);
  json.open('{');
  add_side(json, "a", comparison.a);
  add_side(json, "b", comparison.b);
  json.field("per_step", comparison.is_per_step).key("parts").open('[');
  for (const PartChange& one : comparison.parts) {
    json.open('{').field("cause", explain::kCauseNames[index_of(one.part.cause)]);
    json.field("where", one.part.place).field("change_ms", one.ms());
    json.field("a_ms", one.a_ms).field("b_ms", one.b_ms).close('}');
  }
  json.close(']');
  for (std::size_t kind = 0; kind < kKindCount; ++kind) {
    json.key(kKindNames[kind].key).open('[');
    for (const Change& change : comparison.changes[kind]) add_change(json, change, comparison);
    json.close(']');
  }
  json.close('}');
  return text + "\n";
}

}  // namespace contprof::diff
