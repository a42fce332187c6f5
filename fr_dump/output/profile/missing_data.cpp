#include "fr_dump/output/profile/missing_data.h"

#include <fmt/core.h>

#include <algorithm>

#include "fr_dump/analysis/stats/covered_time.h"
#include "recorder/args.h"

namespace contprof::profile {
namespace {

bool takes_time_away(const std::string& loss) {
  return loss.find("overwritten") != std::string::npos || loss.starts_with("gpu_") ||
         loss.starts_with("no_") || loss == "stream_dropped" || loss == "too_many_open";
}

}  // namespace

void Lacks::begin(const StoredSource& source) {
  window_ = views::CoveredTime::of(source).window;
  seconds_ += window_.seconds();
  // A stream's detail is deleted first, which no loss counts.
  const std::optional<Extent> extent = source.extent();
  if (!extent || source.info().trigger.kind != TriggerKind::kStream) return;
  for (const auto& [time, held] : extent->parts()) {
    if (held == Extent::Held::kOverview) without_detail_s_ += time.seconds();
  }
}

void Lacks::add_gap(const Event& gap) {
  constexpr std::size_t kMostKinds = 16;
  const Period time{std::max(gap.start_ns, window_.begin_ns), std::min(gap.end_ns, window_.end_ns)};
  if (time.begin_ns >= time.end_ns) return;
  const std::string kind = fmt::format("{} ({})", gap.name, text_arg(gap.args, "reason"));
  gap_s_[gap_s_.size() < kMostKinds || gap_s_.contains(kind) ? kind : "other gaps"] +=
      time.seconds();
}

void Lacks::end(const RecordingInfo& info) {
  for (const auto& [name, count] : info.coverage.lost) lost_[name] += count;
  for (const std::string& sentence : info.coverage.left_out) {
    if (std::ranges::count(left_out_, sentence) == 0) left_out_.push_back(sentence);
  }
}

std::vector<std::string> Lacks::sentences() const {
  std::vector<std::string> all = left_out_;
  const auto add_time = [&](double seconds, std::string_view what) {
    all.push_back(fmt::format("for {} of the time: {}; totals are not scaled up",
                              views::share_text(std::min(seconds / seconds_, 1.0)), what));
  };
  for (const auto& [kind, seconds] : gap_s_) add_time(seconds, kind);
  // The last round of a stream that is still being written is not worth a word.
  if (without_detail_s_ > seconds_ / 100)
    add_time(without_detail_s_, "short ops and kernels not held");
  for (const auto& [name, count] : lost_) {
    if (count == 0 || !takes_time_away(name)) continue;
    all.push_back(fmt::format("the profile lacks {} events ({})", count, name));
  }
  return all;
}

}  // namespace contprof::profile
