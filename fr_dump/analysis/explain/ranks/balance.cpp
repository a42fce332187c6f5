// Every rank's step is equally long, so the one that waits least has the most to do.
#include "fr_dump/analysis/explain/ranks/balance.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "fr_dump/analysis/explain/ranks/stragglers.h"
#include "fr_dump/model/conventions.h"
#include "fr_dump/model/wording.h"
#include "recorder/pace/onset.h"
#include "recorder/pace/sizes.h"

namespace contprof::explain {
namespace {
namespace balancing {

constexpr std::size_t kMostRanks = 32;
constexpr std::size_t kMostSteps = 256;
constexpr std::size_t kMostCalls = 200'000;
constexpr std::size_t kFewestSteps = 8;
constexpr std::size_t kStretches = 4;
constexpr double kMore = 1.15;

using CallKey = std::pair<std::string, std::uint64_t>;

// A Load is what one rank did in its last steps. Times are for each step.
struct Load {
  Recording* process = nullptr;
  std::uint32_t rank = 0;
  std::vector<Period> steps{};
  std::vector<double> sizes{};
  IntervalSet waits{};
  std::map<CallKey, Period> calls{};  // that all ranks make, less the overlap with the one before
  double queued_ms = 0;               // for a CPU
  bool has_pairs = false;
  bool runs_ahead = false;  // of a GPU

  double count() const { return static_cast<double>(steps.size()); }
  static double mean_ms(const IntervalSet& times, std::span<const Period> among) {
    double ms = 0;
    for (const Period step : among) ms += times.ms_within(step);
    return ms / static_cast<double>(among.size());
  }
  double wait_ms() const { return mean_ms(waits, steps); }
  double step_ms() const { return mean_ms(IntervalSet(kAnyTime), steps); }
  std::span<const Period> stretch(std::size_t i) const {
    const std::size_t begin = i * steps.size() / kStretches;
    return std::span(steps).subspan(begin, (i + 1) * steps.size() / kStretches - begin);
  }
};

Load read_load(Recording& process, std::int64_t ns) {
  const Period time{process.info().end_ns - ns, process.info().end_ns};
  Load load{&process, process.info().rank->rank};
  std::vector<std::pair<Period, CallKey>> calls;
  std::map<std::uint32_t, double> queued_ms;
  std::uint32_t tid = 0;
  scan(process, kNoTime, [&](const Event& event) {
    if (!time.contains(time_of(event)) || (event.flags & kUnfinished) != 0) return;
    if (event.category == Category::kStep && (tid == 0 || tid == event.tid)) {
      tid = event.tid;
      load.steps.push_back(time_of(event));
      const pace::Size size = pace::size_of(event.args);
      if (size.keys != 0) load.sizes.push_back(size.amount);
    } else if (event.category == Category::kUsage) {
      queued_ms[event.tid] += number_arg(event.args, "run_queue_us").value_or(0) / 1e3;
    } else if (event.category == Category::kCollective && load.waits.items.size() < kMostCalls) {
      load.waits.add(time_of(event));
      load.runs_ahead |= text_arg(event.args, "backend") == "nccl";
      const bool is_pair = event.name == "send" || event.name == "recv";
      load.has_pairs |= is_pair;
      if (!is_pair)
        calls.emplace_back(time_of(event), CallKey(text_arg(event.args, "group"), event.number));
    }
  });
  if (load.waits.items.size() == kMostCalls && ns > 0) return read_load(process, ns / 2);
  load.waits.normalize();
  if (!load.steps.empty()) load.queued_ms = queued_ms[tid] / load.count();
  if (load.steps.size() > kMostSteps)
    load.steps.erase(load.steps.begin(), load.steps.end() - kMostSteps);
  std::ranges::sort(calls, {}, [](const auto& call) { return call.first.end_ns; });
  std::int64_t done_ns = 0;
  for (const auto& [when, key] : calls)
    load.calls[key] = {std::max(when.begin_ns, std::exchange(done_ns, when.end_ns)), when.end_ns};
  return load;
}

struct Ops {
  double count = 0;
  double ms = 0;
};

// For each of its last few steps. Zeros if the short ones are not held.
Ops read_ops(const Load& load) {
  const std::span steps = std::span(load.steps).last(kFewestSteps);
  const Period time{steps.front().begin_ns, steps.back().end_ns};
  if (!load.process->coverage().has_detail_for(time) ||
      read_budget_gaps(*load.process->open()).of_ops.meets(time)) {
    return {};
  }
  IntervalSet busy;
  double count = 0;
  scan(*load.process, time, [&](const Event& event) {
    if (event.category != Category::kOp || !time.contains(time_of(event))) return;
    ++count;
    busy.add_roughly(time_of(event));
  });
  busy.normalize();
  return {count / kFewestSteps, Load::mean_ms(busy.without(load.waits), steps)};
}

void give_reason(const Load& slow, const Load& other, Imbalance& found) {
  const auto say = [&found](std::string reason, std::string advice) {
    found.reason = std::move(reason);
    found.finding.advice = std::move(advice);
  };
  const double ms = found.finding.ms;
  const double size = pace::median(slow.sizes);
  const double usual_size = pace::median(other.sizes);
  if (slow.queued_ms - other.queued_ms >= ms / 2) {
    return say(fmt::format("its host is slow: it waits {} a step for a CPU, against {} on rank {}",
                           format_ms(slow.queued_ms), format_ms(other.queued_ms), other.rank),
               "look at that host: give the process more CPUs, or fewer neighbours");
  }
  if (slow.has_pairs) {
    return say(
        "it is the heaviest stage of the pipeline",
        "move layers from that stage to the others, unless they are alike and its host is slow");
  }
  if (usual_size > 0 && size >= kMore * usual_size) {
    return say(
        fmt::format("it has more data: its batches have a size of {:g}, against {:g} on rank {}",
                    size, usual_size, other.rank),
        "divide the data evenly among the ranks, by its length");
  }
  const Ops own = read_ops(slow);
  const Ops usual = read_ops(other);
  if (usual.count == 0 || own.ms - usual.ms < ms / 2) return;
  if (own.count >= kMore * usual.count) {
    return say(fmt::format("it has more to do: {:.0f} ops a step, against {:.0f} on rank {}",
                           own.count, usual.count, other.rank),
               "share that work among the ranks");
  }
  const bool knows_sizes = usual_size > 0;
  say(fmt::format("{}: the same ops take {} a step, against {} on rank {}",
                  knows_sizes ? "its host is slow" : "its host is slow, or its inputs are larger",
                  format_ms(own.ms), format_ms(usual.ms), other.rank),
      knows_sizes ? "look at that host, or replace it"
                  : "look at that host; contprof.counter(\"tokens\", n) would rule out the inputs");
}

void count_cost(const Load& load, Imbalance& found) {
  found.finding.verdict = Verdict::kStraggler;
  found.cost_ms = found.finding.ms * load.count();
  found.finding.evidence.push_back(
      fmt::format("that costs the job {} of each step's {}, or {}", format_ms(found.finding.ms),
                  format_ms(load.step_ms()), share_text(found.finding.ms / load.step_ms())));
}

std::optional<Imbalance> find_steady(std::vector<Load>& loads) {
  std::ranges::sort(loads, {}, &Load::wait_ms);
  const Load& slow = loads.front();
  const Load& other = loads[loads.size() / 2];
  std::vector<double> shares;
  for (std::size_t i = 0; i < kStretches; ++i) {
    shares.push_back((Load::mean_ms(other.waits, other.stretch(i)) -
                      Load::mean_ms(slow.waits, slow.stretch(i))) /
                     slow.step_ms());
  }
  const std::optional<double> share = steady_share(shares);
  if (!share || *share * slow.step_ms() < kLeastLatenessMs) return std::nullopt;
  Imbalance found;
  found.is_of_pipeline = slow.has_pairs;
  found.finding.ms = *share * slow.step_ms();
  found.finding.ranks = {found.finding.rank.emplace(slow.rank)};
  give_reason(slow, other, found);
  found.finding.summary =
      fmt::format("the others wait {} a step for rank {}{}{}", format_ms(found.finding.ms),
                  slow.rank, found.reason.empty() ? "" : "; ", found.reason);
  count_cost(slow, found);
  return found;
}

std::optional<Imbalance> find_turns(const std::vector<Load>& loads) {
  const Load& first = loads.front();
  const IntervalSet steps = [&first] {
    IntervalSet times;
    for (const Period step : first.steps) times.add(step);
    times.normalize();
    return times;
  }();
  std::array<double, kStretches> lost_ms{};
  std::vector<double> by_last(loads.size());
  for (const auto& [key, when] : first.calls) {
    std::vector<double> waits;
    for (const Load& load : loads) {
      if (const auto same = load.calls.find(key); same != load.calls.end())
        waits.push_back(same->second.ms());
    }
    if (waits.size() != loads.size() || steps.at(when.begin_ns) == nullptr) continue;
    const auto last = std::ranges::min_element(waits);
    const double ms =
        std::reduce(waits.begin(), waits.end()) / static_cast<double>(waits.size()) - *last;
    by_last[last - waits.begin()] += ms;
    std::size_t stretch = 0;
    while (stretch + 1 < kStretches && first.stretch(stretch).back().end_ns <= when.begin_ns)
      ++stretch;
    lost_ms[stretch] += ms / static_cast<double>(first.stretch(stretch).size());
  }
  const double all_ms = std::reduce(by_last.begin(), by_last.end());
  const double ms = pace::median({lost_ms.begin(), lost_ms.end()});
  if (ms < std::max(kLeastLatenessMs, kLeastShare * first.step_ms()) ||
      std::ranges::min(lost_ms) < ms / 3 || std::ranges::max(by_last) > 0.8 * all_ms) {
    return std::nullopt;
  }
  std::vector<double> sizes = first.sizes;
  std::ranges::sort(sizes);
  const bool vary =
      !sizes.empty() && sizes[sizes.size() * 9 / 10] > kMore * sizes[sizes.size() / 10];
  // Ranks that share CPUs take turns too, and so do hosts that run ahead by different lengths.
  const auto queued = std::ranges::max(loads, {}, &Load::queued_ms).queued_ms;
  if (!vary && (!sizes.empty() || first.runs_ahead || queued > ms / 4 || ms < 2 * kLeastLatenessMs))
    return std::nullopt;
  Imbalance found;
  found.finding.ms = ms;
  found.finding.summary = fmt::format(
      "{}uneven batches: a different rank is the last from step to step, and the others wait for "
      "it",
      vary ? "" : "probably ");
  count_cost(first, found);
  found.finding.evidence.push_back(
      vary ? fmt::format("most batches of rank {} have a size from {:g} to {:g}", first.rank,
                         sizes[sizes.size() / 10], sizes[sizes.size() * 9 / 10])
           : "contprof.counter(\"tokens\", n) in each step would show the batches' sizes");
  found.finding.advice =
      "give the ranks batches of like length in each step, or pack the sequences";
  return found;
}

}  // namespace balancing
}  // namespace

std::optional<Imbalance> find_imbalance(std::span<Recording> recordings, std::int64_t ns,
                                        std::optional<std::uint32_t> suspect) {
  std::vector<balancing::Load> loads;
  std::size_t read = 0;
  for (Recording& process : recordings) {
    if (!is_distributed(process.info()) ||
        (process.info().rank->rank != suspect && ++read > balancing::kMostRanks)) {
      continue;
    }
    balancing::Load load = balancing::read_load(process, ns);
    if (load.steps.size() >= balancing::kFewestSteps && load.step_ms() > 0 && !load.waits.empty())
      loads.push_back(std::move(load));
  }
  if (loads.size() < 2) return std::nullopt;
  std::optional<Imbalance> turns = balancing::find_turns(loads);
  return turns && !suspect ? turns : balancing::find_steady(loads);
}

}  // namespace contprof::explain
