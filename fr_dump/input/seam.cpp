#include "fr_dump/input/seam.h"

#include <algorithm>
#include <cstdlib>

#include "fr_dump/model/stage.h"

namespace contprof {
namespace {

constexpr std::int64_t kMostDisagreementNs = 10'000'000;
constexpr std::int64_t kSeamRoundingNs = 48;

// By how much two dumps can disagree on the length of this much time.
std::int64_t slack_over(std::int64_t ns) { return kSeamRoundingNs + std::abs(ns) / 10'000; }

struct Landmark {
  Category category;
  std::uint32_t tid;
  std::string name;
  std::int64_t duration_ns;
  std::vector<std::int64_t> shifts;  // one for each event of the later dump that could be it

  bool could_be(const Event& event) const {
    return event.category == category && event.tid == tid && event.name == name &&
           std::abs(event.end_ns - event.start_ns - duration_ns) <= slack_over(duration_ns);
  }
};

using Landmarks = std::multimap<std::int64_t, Landmark>;  // by their ends

void keep_if_late(Landmarks& landmarks, const Event& event) {
  constexpr std::size_t kMost = 24;
  if (landmarks.size() == kMost) {
    if (event.end_ns <= landmarks.begin()->first) return;
    landmarks.erase(landmarks.begin());
  }
  landmarks.emplace(
      event.end_ns,
      Landmark{
          event.category, event.tid, std::string(event.name), event.end_ns - event.start_ns, {}});
}

// A loop repeats itself, so one landmark can match in many places. Only one place suits them all.
std::optional<std::int64_t> shift_by_vote(Landmarks& landmarks, Process& later) {
  if (landmarks.empty()) return std::nullopt;
  const Period time{landmarks.begin()->first - kMostDisagreementNs,
                    landmarks.rbegin()->first + kMostDisagreementNs};
  selecting::scan(later, time, [&](const Event& event) {
    for (auto at = landmarks.lower_bound(event.end_ns - kMostDisagreementNs);
         at != landmarks.end() && at->first <= event.end_ns + kMostDisagreementNs; ++at) {
      if (at->second.could_be(event)) at->second.shifts.push_back(at->first - event.end_ns);
    }
  });
  for (auto& [end_ns, landmark] : landmarks) std::ranges::sort(landmark.shifts);
  const auto last = std::find_if(landmarks.rbegin(), landmarks.rend(),
                                 [](const auto& one) { return !one.second.shifts.empty(); });
  if (last == landmarks.rend()) return std::nullopt;
  const auto votes_for = [&](std::int64_t shift_ns) {
    const auto votes = std::ranges::count_if(landmarks, [&](const auto& one) {
      const std::int64_t slack_ns = slack_over(one.first - last->first);
      const auto nearest = std::ranges::lower_bound(one.second.shifts, shift_ns - slack_ns);
      return nearest != one.second.shifts.end() && *nearest <= shift_ns + slack_ns;
    });
    return std::pair(votes, -std::abs(shift_ns));
  };
  const std::int64_t best = *std::ranges::max_element(last->second.shifts, {}, votes_for);
  // One or two can be chance.
  const bool is_sure = votes_for(best).first >= std::min<std::ptrdiff_t>(4, std::ssize(landmarks));
  return is_sure ? std::optional(best) : std::nullopt;
}

class SeamSurvey final : public EventSink {
 public:
  using Visit = std::function<void(Section, const Event&)>;

  explicit SeamSurvey(Visit visit) : visit_(std::move(visit)) {}

  void section(Section section) override { section_ = section; }
  void event(const Event& event) override { visit_(section_, event); }

 private:
  Visit visit_;
  Section section_ = Section::kOpen;
};

}  // namespace

std::optional<Seam> Seam::between(Process& earlier, Process& later, const Seam* before) {
  Seam seam;
  const std::int64_t earlier_shift_ns = before != nullptr ? before->shift_ns_ : 0;
  seam.time_ns_ = earlier.info().end_ns + earlier_shift_ns;
  // The later dump may have lost the detail of that time.
  Landmarks of_detail;
  Landmarks of_overview;
  SeamSurvey survey([&](Section section, const Event& event) {
    const Track track{event.tid, event.category};
    if (section == Section::kOpen) {
      Event moved = event;
      if (before != nullptr) before->admit(moved);
      seam.open_starts_[track].emplace_back(event.name, moved.start_ns);
      return;
    }
    std::int64_t& last_ns = seam.last_ends_[track];
    last_ns = std::max(last_ns, event.end_ns + earlier_shift_ns);
    keep_if_late(section == Section::kDetail ? of_detail : of_overview, event);
  });
  earlier.with_source([&survey](EventSource& source) { source.read(survey); });
  of_overview.merge(of_detail);
  const std::optional<std::int64_t> shift_ns = shift_by_vote(of_overview, later);
  if (!shift_ns) return std::nullopt;
  seam.shift_ns_ = earlier_shift_ns + *shift_ns;
  return seam;
}

bool Seam::admit(Event& event) const {
  event.start_ns += shift_ns_;
  event.end_ns += shift_ns_;
  if (event.start_ns > time_ns_ + kMostDisagreementNs) return true;
  const Track track{event.tid, event.category};
  const auto last = last_ends_.find(track);
  if (last != last_ends_.end() && (event.flags & kUnfinished) == 0) {
    const std::int64_t slack_ns = slack_over(time_ns_ - last->second);
    if (event.end_ns <= last->second + std::min(slack_ns, kMostDisagreementNs)) return false;
  }
  // What is nested in a range that was open comes from the earlier dump, so its start must too.
  const auto open = open_starts_.find(track);
  if (open == open_starts_.end()) return true;
  const std::int64_t own_ns = event.start_ns;
  std::int64_t nearest_ns = slack_over(time_ns_ - own_ns) + 1;
  for (const auto& [name, start_ns] : open->second) {
    if (std::abs(start_ns - own_ns) >= nearest_ns || name != event.name) continue;
    nearest_ns = std::abs(start_ns - own_ns);
    event.start_ns = std::min(start_ns, event.end_ns);
  }
  return true;
}

}  // namespace contprof
