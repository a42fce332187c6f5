#include "fr_dump/analysis/explain/memory/diagnosis.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "fr_dump/analysis/explain/memory/growth_parts.h"
#include "fr_dump/model/wording.h"
#include "recorder/ring/shared_bytes.h"

namespace contprof::explain {
namespace {
namespace diagnosing {

using memory::Row;
using Rows = std::span<const Row>;

constexpr double kSmallestChange = 64 * memory::kMiB;
// A rise that takes longer is steady growth.
constexpr std::int64_t kLongestSpike = 3 * memory::kSecond;
constexpr std::int64_t kOldestSpike = 60 * memory::kSecond;
constexpr std::int64_t kLastMoments = memory::kSecond;

double highest(Rows rows, std::int64_t Row::*column, Period time) {
  std::int64_t most = 0;
  for (const Row& row : rows) {
    if (row.end_ns >= time.begin_ns && row.begin_ns <= time.end_ns)
      most = std::max(most, row.*column);
  }
  return static_cast<double>(most);
}

double lately(Rows rows, std::int64_t Row::*column) {
  return highest(rows, column, {rows.back().end_ns - kLastMoments, rows.back().end_ns});
}

struct Spike {
  Period rise;
  double bytes = 0;
  double unusual = 0;  // beyond earlier peaks
};

// It is the latest quick rise that was still there at the end, unless that was the start-up.
std::optional<Spike> find_spike(Rows rows, std::int64_t Row::*low, std::int64_t Row::*high,
                                double bytes_per_second) {
  const std::int64_t present = rows.back().end_ns;
  const double level = lately(rows, high);
  std::optional<Spike> spike;
  for (auto row = rows.rbegin(); row != rows.rend(); ++row) {
    const std::int64_t age = present - row->end_ns;
    if (age > kOldestSpike || age > kLongestSpike + row->end_ns - rows.front().begin_ns) break;
    const std::int64_t end_ns = std::min(row->end_ns + kLongestSpike, present);
    const double top = std::min(level, highest(rows, high, {row->begin_ns, end_ns}));
    const double expected = bytes_per_second * static_cast<double>(end_ns - row->begin_ns) / 1e9;
    const double bytes = top - static_cast<double>((*row).*low) - expected;
    if (spike && bytes < 1.03 * spike->bytes) {
      if (spike->rise.begin_ns - row->begin_ns > kLastMoments) break;
    } else if (bytes >= kSmallestChange) {
      const auto peak = std::find_if(row.base() - 1, rows.end(), [&](const Row& later) {
        return static_cast<double>(later.*high) >= top - bytes / 20;
      });
      const double before = highest(rows, high, {row->begin_ns - kOldestSpike, row->begin_ns - 1});
      spike = {{row->begin_ns, peak->end_ns}, bytes, std::min(bytes, top - before)};
    }
  }
  return spike;
}

// Touching new pages takes time, so the line that the samples show is the one that did it.
CodePath busiest_during(Recording& recording, Period time) {
  constexpr std::size_t kMostLines = 4096;
  std::map<CodeLine, std::pair<double, CodePath>> lines;
  scan(recording, time, [&](const Event& event) {
    const Period part = time_of(event).within(time);
    if (event.category != Category::kSample || (event.flags & kOnCpu) == 0 || part.ns() < 0 ||
        event.end_ns < time.begin_ns || event.start_ns > time.end_ns ||
        lines.size() == kMostLines) {
      return;
    }
    CodePath path(event.stack);
    if (path.lines.empty()) return;
    auto& [ms, known] = lines[path.lines.front()];
    ms += part.ms() + 1;
    known = std::move(path);
  });
  const auto busiest =
      std::ranges::max_element(lines, {}, [](auto& line) { return line.second.first; });
  return busiest != lines.end() ? busiest->second.second : CodePath();
}

void name_line_that_ran(Recording* recording, Period time, Diagnosis& diagnosis) {
  if (recording != nullptr) diagnosis.path = busiest_during(*recording, time);
  if (!diagnosis.path.lines.empty()) diagnosis.text += ", while it ran" + diagnosis.path.in_text();
  if (diagnosis.path.lines.size() > 1)
    diagnosis.evidence.push_back("its stack is " + diagnosis.path.text());
}

Diagnosis diagnose_spike(const Spike& spike, Recording* recording) {
  Diagnosis diagnosis{Diagnosis::Kind::kSpike, spike.bytes, spike.rise.seconds()};
  diagnosis.text = fmt::format("memory spiked by {} within {}", size_text(spike.bytes),
                               format_long_time(std::max(diagnosis.seconds, 0.1)));
  name_line_that_ran(recording, spike.rise, diagnosis);
  diagnosis.advice = "look at the sizes of that line's inputs, and bound the size of a batch";
  return diagnosis;
}

Diagnosis diagnose_refusal(const Refusal& refusal, double left) {
  Diagnosis diagnosis{Diagnosis::Kind::kSpike, refusal.bytes != 0 ? refusal.bytes : left};
  diagnosis.text = refusal.bytes != 0
                       ? fmt::format("it asked for {} of memory at once", size_text(refusal.bytes))
                       : "it asked at once for more memory than the " + size_text(left) + " left";
  diagnosis.path = refusal.path;
  diagnosis.advice =
      "that is a spike: look at the sizes of that line's inputs, as for a huge batch or a "
      "broadcast";
  return diagnosis;
}

Diagnosis diagnose_steady(const memory::History& rows) {
  Diagnosis diagnosis{Diagnosis::Kind::kSteady, lately(rows, &Row::own_high)};
  diagnosis.text = "it had " + size_text(diagnosis.bytes) + " of memory, with no steady rise";
  diagnosis.advice = "it needs this much: raise the limit, or use less, as with fewer workers";
  return diagnosis;
}

std::string neighbours_text(const MemoryReport& report) {
  std::vector<std::string> names;
  for (const memory::Neighbour& other : report.neighbours) {
    if (other.bytes < report.neighbours.front().bytes / 10) continue;
    names.push_back(fmt::format("{} (pid {}{}) with {}", short_text(unpadded(other.name)),
                                other.pid, other.is_descendant != 0 ? ", which it started" : "",
                                size_text(static_cast<double>(other.bytes))));
  }
  return names.empty() ? "" : ": " + listed(names, 3);
}

std::optional<Diagnosis> diagnose_dev_shm(const MemoryReport& report) {
  const std::optional<memory::Growth> growth = memory::find_growth(report.history, &Row::dev_shm);
  if (!growth || growth->has_ended) return std::nullopt;
  Diagnosis diagnosis{Diagnosis::Kind::kOthers, growth->bytes, growth->seconds()};
  diagnosis.text = fmt::format("shared memory in /dev/shm had grown by {}, to {} of {}",
                               rate_text(report.history, *growth),
                               size_text(static_cast<double>(report.history.back().dev_shm)),
                               size_text(static_cast<double>(report.dev_shm_size)));
  diagnosis.evidence = {"this process does not map it, and any other may have put it there"};
  diagnosis.advice =
      "this looks like a leak of files in /dev/shm: list them, and unlink each in time";
  return diagnosis;
}

}  // namespace diagnosing
}  // namespace

Diagnosis diagnose(const MemoryReport& report, Recording* recording,
                   const std::optional<Refusal>& refusal) {
  using diagnosing::kSmallestChange;
  using memory::Row;
  const memory::History& rows = report.history;
  const std::optional<memory::Growth> growth = memory::find_own_growth(rows, report.limit_kind);
  Diagnosis best = growth ? diagnose_growth(report, *growth) : diagnosing::diagnose_steady(rows);
  if (growth && best.kind == Diagnosis::Kind::kSpike && best.path.lines.empty())
    diagnosing::name_line_that_ran(recording, {growth->begin_ns, growth->end_ns}, best);
  const auto consider = [&best](Diagnosis other, double weight) {
    const bool is_better = best.is_change() ? weight > best.bytes : other.bytes >= kSmallestChange;
    if (is_better) std::swap(best, other);
    if (other.kind != Diagnosis::Kind::kSteady && other.kind != best.kind &&
        weight > best.bytes / 5 && other.bytes > best.bytes / 5)
      best.evidence.push_back("besides, " + other.text);
  };
  const auto copied = static_cast<double>(rows.back().copied);
  if (2 * copied > static_cast<double>(rows.back().own_low)) {
    Diagnosis copies = diagnose_copies(copied);
    const auto last_rise = std::ranges::find_if(
        rows, [&](const Row& row) { return row.copied > rows.back().copied / 10 * 9; });
    copies.level_s = Period{last_rise->end_ns, rows.back().end_ns}.seconds();
    consider(std::move(copies), copied);
  }

  const double rate = growth && !growth->has_ended ? growth->bytes_per_second() : 0;
  std::optional<diagnosing::Spike> spike =
      diagnosing::find_spike(rows, &Row::own_low, &Row::own_high, rate);
  // An rlimit counts what has been asked for, and not yet touched.
  if (memory::is_rlimit(report.limit_kind)) {
    const auto mapped = diagnosing::find_spike(memory::under_last_limit(rows), &Row::used_low,
                                               &Row::used_high, rate);
    if (spike && mapped && mapped->bytes > 1.5 * spike->bytes) spike = mapped;
    if (!spike && mapped && mapped->bytes > static_cast<double>(rows.back().limit) / 10)
      spike = mapped;
  }
  const bool is_explained =
      best.kind == Diagnosis::Kind::kCopied ||
      (spike && growth && growth->has_ended && spike->rise.begin_ns < growth->end_ns);
  if (spike && !is_explained && spike->bytes > diagnosing::lately(rows, &Row::own_high) / 10) {
    Diagnosis spiked = diagnosing::diagnose_spike(*spike, recording);
    spiked.age_s = Period{spike->rise.end_ns, rows.back().end_ns}.seconds();
    consider(std::move(spiked), spike->unusual);
  }
  if (refusal) {
    const auto left = static_cast<double>(rows.back().limit - rows.back().used_low);
    const Diagnosis refused = diagnosing::diagnose_refusal(*refusal, left);
    consider(refused, refused.bytes);
  }
  return best;
}

std::optional<Diagnosis> diagnose_forks(const MemoryReport& report) {
  const std::optional<memory::Growth> growth =
      memory::find_growth(report.history, &memory::Row::forks);
  const memory::Row& last = report.history.back();
  if (!growth || growth->has_ended) return std::nullopt;
  Diagnosis diagnosis{Diagnosis::Kind::kGrowth};
  diagnosis.advice = "call contprof.step() or open a span in them, to learn which line holds it";
  if (2 * last.forks_copied > last.forks)
    diagnosis = diagnose_copies(static_cast<double>(last.forks_copied));
  diagnosis.bytes = static_cast<double>(last.forks);
  diagnosis.seconds = growth->seconds();
  diagnosis.text = fmt::format(
      "the private memory of its forked workers, which do not record, had grown by {}, to {}{}",
      rate_text(report.history, *growth), size_text(diagnosis.bytes),
      diagnosis.text.empty() ? "" : ": " + diagnosis.text);
  return diagnosis;
}

std::optional<Diagnosis> diagnose_others(const MemoryReport& report) {
  using memory::Row;
  std::optional<Diagnosis> files = diagnosing::diagnose_dev_shm(report);
  if (!was_near_oom(report)) return files;
  memory::History others = report.history;
  for (Row& row : others) {
    row.used_low = std::max<std::int64_t>(row.used_low - row.own_low - row.workers, 0);
    row.used_high = std::max(row.used_high - row.own_high - row.workers, row.used_low);
  }
  const auto held = static_cast<double>(others.back().used_low);
  const std::optional<memory::Growth> growth = memory::find_growth_of_used(others);
  const std::optional<diagnosing::Spike> spike =
      diagnosing::find_spike(memory::under_last_limit(others), &Row::used_low, &Row::used_high, 0);
  Diagnosis diagnosis{Diagnosis::Kind::kOthers};
  std::string change;
  if (growth && !growth->has_ended) {
    diagnosis.bytes = growth->bytes;
    change = ", which had grown by " + size_text(growth->bytes) + " in " +
             format_long_time(growth->seconds());
  } else if (spike) {
    diagnosis.bytes = spike->bytes;
    change = ", of which " + size_text(spike->bytes) + " came at once";
  } else if (2 * held < static_cast<double>(report.history.back().used_low)) {
    return files;
  }
  if (files && files->bytes > diagnosis.bytes / 2) return files;
  const bool is_cgroup = report.limit_kind == memory::LimitKind::kCgroup;
  diagnosis.text = fmt::format("neighbours {} hold {} of memory{}{}",
                               is_cgroup ? "in the same cgroup" : "on the host", size_text(held),
                               change, diagnosing::neighbours_text(report));
  diagnosis.evidence = {"this process has " +
                        size_text(static_cast<double>(report.history.back().own_low))};
  diagnosis.advice = "look at the other processes under that limit, or give this one its own";
  return diagnosis;
}

std::string use_text(const MemoryReport& report) {
  return share_of_limit(used_lately(report), report.history.back().limit, report.limit_kind);
}

}  // namespace contprof::explain
