#include "fr_dump/analysis/stats/budget_gaps.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "fr_dump/model/stage.h"
#include "recorder/args.h"
#include "recorder/budget/gap.h"

namespace contprof::views {
namespace {

// About two days of a stream.
constexpr std::size_t kMostGaps = 1 << 19;

auto first_gap_after(const std::vector<Period>& gaps, std::int64_t ns) {
  return std::ranges::upper_bound(gaps, ns, {}, &Period::end_ns);
}

}  // namespace

void Gaps::add(Period time) {
  if (time.end_ns > time.begin_ns) periods_.push_back(time);
  if (periods_.size() < kMostGaps) return;
  // The older half become one. What lay between them then counts as unrecorded, which is safe.
  finish();
  const auto last = periods_.begin() + std::ssize(periods_) / 2;
  last->begin_ns = periods_.front().begin_ns;
  periods_.erase(periods_.begin(), last);
}

void Gaps::finish() {
  std::ranges::sort(periods_, {}, &Period::begin_ns);
  std::size_t kept = 0;
  for (const Period gap : periods_) {
    if (kept != 0 && gap.begin_ns <= periods_[kept - 1].end_ns) {
      periods_[kept - 1].end_ns = std::max(periods_[kept - 1].end_ns, gap.end_ns);
    } else {
      periods_[kept++] = gap;
    }
  }
  periods_.resize(kept);
}

double Gaps::recorded_share(Period time) const {
  if (time.end_ns <= time.begin_ns) return 1;
  double missing_s = 0;
  for (auto gap = first_gap_after(periods_, time.begin_ns);
       gap != periods_.end() && gap->begin_ns < time.end_ns; ++gap) {
    missing_s += Period{std::max(gap->begin_ns, time.begin_ns), std::min(gap->end_ns, time.end_ns)}
                     .seconds();
  }
  return std::max(0.0, 1 - missing_s / time.seconds());
}

std::vector<Period> Gaps::taken_out_of(const std::vector<Period>& whole) const {
  if (periods_.empty()) return whole;
  std::vector<Period> left;
  for (Period rest : whole) {
    for (auto gap = first_gap_after(periods_, rest.begin_ns);
         gap != periods_.end() && gap->begin_ns < rest.end_ns; ++gap) {
      if (gap->begin_ns > rest.begin_ns) left.push_back({rest.begin_ns, gap->begin_ns});
      rest.begin_ns = gap->end_ns;
    }
    if (rest.begin_ns < rest.end_ns) left.push_back(rest);
  }
  return left;
}

BudgetGaps BudgetGaps::read(StoredSource& source) {
  BudgetGaps gaps;
  const bool may_be_in_detail = source.info().coverage.names_moved_to_detail != 0;
  selecting::scan(
      source, may_be_in_detail ? selecting::kAnyTime : selecting::kNoTime,
      [&gaps](const Event& event) {
        if (event.category != Category::kGap || text_arg(event.args, "reason") != kBudgetReason) {
          return;
        }
        Gaps& kind = is_op_gap(event) ? gaps.of_ops : gaps.of_kernels;
        kind.add({event.start_ns, event.end_ns});
      });
  gaps.of_ops.finish();
  gaps.of_kernels.finish();
  return gaps;
}

BudgetGaps BudgetGaps::read(Process& process) {
  BudgetGaps gaps;
  process.with_source([&gaps](StoredSource& source) { gaps = read(source); });
  return gaps;
}

bool is_op_gap(const Event& event) {
  return event.category == Category::kGap && event.name == kOpGapName;
}

std::string share_text(double share) {
  const double percent = 100 * share;
  if (percent >= 10 && percent < 99) return fmt::format("{:.0f}%", percent);
  return fmt::format("{:g}%",
                     percent < 10 ? std::round(percent * 10) / 10 : std::floor(percent * 10) / 10);
}

}  // namespace contprof::views
