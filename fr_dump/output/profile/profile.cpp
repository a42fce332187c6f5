#include "fr_dump/output/profile/profile.h"

#include <fmt/core.h>

#include <algorithm>

#include "fr_dump/model/wording.h"
#include "fr_dump/output/profile/builder.h"
#include "recorder/args.h"
#include "recorder/loss.h"

namespace contprof::profile {

std::vector<std::string> for_each_profile_entry(
    std::span<Recording> processes, const std::function<void(const ProfileEntry&)>& visit) {
  MissingData missing;
  for (Recording& process : processes) {
    process.with_source([&](StoredSource& source) {
      const GpuLinks links(source);
      ProfileBuilder builder(links, missing);
      missing.begin(source);
      source.read(builder);
      missing.end(source.info());
      builder.finish(source.info(), visit);
    });
  }
  return missing.sentences();
}

std::string no_time_in_profile(Weight weight) {
  return "there is no " + std::string(kWeightNames[index_of(weight)]) +
         " time to show; try another --weight, or see what is held in fr-dump's summary";
}

void MissingData::begin(const StoredSource& source) {
  const Coverage coverage = source.coverage();
  window_ = coverage.range;
  seconds_ += window_.seconds();
  // A stream's detail is deleted first, which no loss counts.
  if (!coverage.is_cut || source.info().trigger.kind != TriggerKind::kStream) return;
  without_detail_s_ +=
      coverage.lane(Lane::kOverview).without(coverage.lane(Lane::kDetail)).ms() / 1e3;
}

void MissingData::add_gap(const Event& gap) {
  constexpr std::size_t kMostKinds = 16;
  const Period time = time_of(gap).within(window_);
  if (time.begin_ns >= time.end_ns) return;
  const std::string kind = fmt::format("{} ({})", gap.name, text_arg(gap.args, "reason"));
  gap_s_[gap_s_.size() < kMostKinds || gap_s_.contains(kind) ? kind : "other gaps"] +=
      time.seconds();
}

void MissingData::end(const RecordingInfo& info) {
  for (const auto& [name, count] : info.coverage.lost) lost_[name] += count;
  for (const std::string& sentence : info.coverage.left_out) {
    if (std::ranges::count(left_out_, sentence) == 0) left_out_.push_back(sentence);
  }
}

std::vector<std::string> MissingData::sentences() const {
  std::vector<std::string> all = left_out_;
  const auto add_time = [&](double seconds, std::string_view what) {
    all.push_back(fmt::format("for {} of the time: {}; totals are not scaled up",
                              share_text(std::min(seconds / seconds_, 1.0)), what));
  };
  for (const auto& [kind, seconds] : gap_s_) add_time(seconds, kind);
  // The last round of a stream that is still being written is not worth a word.
  if (without_detail_s_ > seconds_ / 100)
    add_time(without_detail_s_, "short ops and kernels not held");
  for (const auto& [name, count] : lost_) {
    const LossTraits* loss = loss_named(name);
    if (count == 0 || loss == nullptr || !loss->hides_time) continue;
    all.push_back(fmt::format("the profile lacks {} events ({})", count, name));
  }
  return all;
}

}  // namespace contprof::profile
