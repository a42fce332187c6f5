#include "fr_dump/input/joined.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "fr_dump/model/recording.h"
#include "recorder/args.h"

namespace contprof {
namespace {

// A Seam is where one dump of a process stops and a later one, which overlaps it, takes over.
// Each dump turns ticks into times by itself, so two can differ a little on the same event.
class Seam {
 public:
  // Nothing unless `later` has some of the last events of `earlier`. `before` is the seam at which
  // `earlier` itself took over, if any.
  static std::optional<Seam> between(Recording& earlier, Recording& later, const Seam* before);

  // Add it to a time of the later dump to get the first dump's.
  std::int64_t shift_ns() const { return shift_ns_; }
  // Moves an event of the later dump to the first dump's clock. False if the earlier has it.
  bool admit(Event& event) const;

 private:
  using Track = std::pair<std::uint32_t, Category>;

  std::int64_t shift_ns_ = 0;
  // These are on the first dump's clock.
  std::int64_t time_ns_ = 0;
  std::map<Track, std::int64_t> last_ends_;
  std::map<Track, std::vector<std::pair<std::string, std::int64_t>>> open_starts_;
};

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
std::optional<std::int64_t> shift_by_vote(Landmarks& landmarks, Recording& later) {
  if (landmarks.empty()) return std::nullopt;
  const Period time{landmarks.begin()->first - kMostDisagreementNs,
                    landmarks.rbegin()->first + kMostDisagreementNs};
  scan(later, time, [&](const Event& event) {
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

class SectionScanner final : public EventSink {
 public:
  using Visit = std::function<void(Section, const Event&)>;

  explicit SectionScanner(Visit visit) : visit_(std::move(visit)) {}

  void section(Section section) override { section_ = section; }
  void event(const Event& event) override { visit_(section_, event); }

 private:
  Visit visit_;
  Section section_ = Section::kOpen;
};

std::optional<Seam> Seam::between(Recording& earlier, Recording& later, const Seam* before) {
  Seam seam;
  const std::int64_t earlier_shift_ns = before != nullptr ? before->shift_ns_ : 0;
  seam.time_ns_ = earlier.info().end_ns + earlier_shift_ns;
  // The later dump may have lost the detail of that time.
  Landmarks of_detail;
  Landmarks of_overview;
  SectionScanner scanner([&](Section section, const Event& event) {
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
  earlier.with_source([&scanner](EventSource& source) { source.read(scanner); });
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

struct ChainLink {
  Recording process;
  std::optional<Seam> seam;  // all but the first have one

  std::int64_t shift_ns() const { return seam ? seam->shift_ns() : 0; }
};
using Chain = std::vector<ChainLink>;

// All before the seam comes from the earlier, so the later must not reach further back.
bool may_follow(const Recording& earlier, const Recording& later) {
  constexpr std::int64_t kSlackNs = 10'000'000;
  const RecordingInfo& a = earlier.info();
  const RecordingInfo& b = later.info();
  if (earlier.coverage().is_cut || later.coverage().is_cut || a.host != b.host || a.pid != b.pid ||
      a.job != b.job || a.coverage.left_out != b.coverage.left_out || b.begin_ns > a.end_ns) {
    return false;
  }
  return std::ranges::all_of(kLanes, [&](Lane lane) {
    return earlier.coverage().lane(lane).hull().begin_ns <=
           later.coverage().lane(lane).hull().begin_ns + kSlackNs;
  });
}

// Passes on one section of one dump.
class LinkReader final : public EventSink {
 public:
  LinkReader(const ChainLink& link, Section wanted, std::int64_t back_ns, EventSink& sink)
      : link_(link), wanted_(wanted), back_ns_(back_ns), sink_(sink) {}

  bool wants(Section section, std::int64_t /*begin_ns*/, std::int64_t /*end_ns*/) const override {
    return section == wanted_;
  }
  void section(Section section) override { section_ = section; }
  void event(const Event& given) override {
    Event event = given;
    if (section_ != wanted_ || (link_.seam && !link_.seam->admit(event))) return;
    event.start_ns -= back_ns_;
    event.end_ns -= back_ns_;
    sink_.event(event);
  }

 private:
  const ChainLink& link_;
  Section wanted_;
  std::int64_t back_ns_;
  EventSink& sink_;
  Section section_ = Section::kOpen;
};

// It has the last dump's clock, trigger and open work.
class JoinedSource final : public StoredSource {
 public:
  explicit JoinedSource(std::shared_ptr<const Chain> chain)
      : chain_(std::move(chain)), last_(chain_->back().process.open()), info_(last_->info()) {
    for (const ChainLink& link : *chain_) {
      const RecordingInfo own = link.process.open()->info();
      const std::int64_t by_ns = link.shift_ns() - back_ns();
      info_.begin_ns = std::min(info_.begin_ns, own.begin_ns + by_ns);
      info_.threads.insert(own.threads.begin(), own.threads.end());
      for (const Lane lane : kLanes) {
        coverage_.lane(lane).add(link.process.coverage().lane(lane).hull().shifted(by_ns));
      }
    }
    coverage_.range = info_.time();
    coverage_.normalize();
    coverage_.is_cut = std::ranges::any_of(
        coverage_.lanes, [](const IntervalSet& lane) { return lane.items.size() > 1; });
    coverage_.write_to(info_.coverage);
    info_.window_s = std::max(info_.window_s, coverage_.lane(Lane::kOverview).ms() / 1e3);
  }

  const RecordingInfo& info() const override { return info_; }
  const std::vector<std::string>& warnings() const override { return last_->warnings(); }
  std::map<std::string, std::string> attachments() const override { return last_->attachments(); }
  // Only a hole in a lane needs more than `held_s` can say.
  Coverage coverage() const override { return coverage_.is_cut ? coverage_ : Coverage::of(info_); }

  void read(EventSink& sink) override {
    sink.begin(info_);
    for (const Section section :
         {Section::kOpen, Section::kCollectives, Section::kOverview, Section::kDetail}) {
      sink.section(section);
      for (const ChainLink& link : *chain_) {
        const bool is_last = &link == &chain_->back();
        if (section == Section::kOpen && !is_last) continue;
        LinkReader reader(link, section, back_ns(), sink);
        link.process.open()->read(reader);
        if (section == Section::kOverview && !is_last) mark_trigger(link, sink);
      }
    }
    sink.end(info_);
  }

 private:
  std::int64_t back_ns() const { return chain_->back().shift_ns(); }

  void mark_trigger(const ChainLink& link, EventSink& sink) const {
    const Trigger& trigger = link.process.info().trigger;
    const Trigger& last = info_.trigger;
    if (trigger.time_ns == last.time_ns && trigger.incident == last.incident) return;
    const std::string name = "trigger: " + trigger.kind.name();
    ArgsBuilder args;
    args.add("reason", std::string_view(trigger.reason));
    const std::int64_t ns =
        std::clamp(trigger.time_ns + link.shift_ns() - back_ns(), info_.begin_ns, info_.end_ns);
    sink.event({Category::kMark, 0, info_.pid, ns, ns, 0, name, args.bytes(), {}});
  }

  std::shared_ptr<const Chain> chain_;
  std::unique_ptr<StoredSource> last_;
  RecordingInfo info_;
  Coverage coverage_;
};

}  // namespace

std::vector<JoinedRecording> join_overlapping(std::span<Recording> processes) {
  std::vector<std::size_t> order(processes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [processes](std::size_t i) {
    const RecordingInfo& info = processes[i].info();
    return std::tie(info.host, info.pid, info.job, info.end_ns);
  });

  std::map<std::size_t, JoinedRecording> by_place;
  for (std::size_t at = 0; at < order.size(); ++at) {
    auto chain = std::make_shared<Chain>(Chain{{processes[order[at]], std::nullopt}});
    std::size_t place = order[at];
    for (; at + 1 < order.size(); ++at) {
      Recording& earlier = processes[order[at]];
      Recording& later = processes[order[at + 1]];
      if (!may_follow(earlier, later)) break;
      const std::optional<Seam>& before = chain->back().seam;
      std::optional<Seam> seam = Seam::between(earlier, later, before ? &*before : nullptr);
      if (!seam) break;
      chain->push_back({later, std::move(seam)});
      place = std::min(place, order[at + 1]);
    }
    JoinedRecording joined{&processes[order[at]], std::nullopt};
    if (chain->size() > 1) {
      joined.whole.emplace(joined.last->path(),
                           [chain] { return std::make_unique<JoinedSource>(chain); });
    }
    by_place.emplace(place, std::move(joined));
  }
  std::vector<JoinedRecording> all;
  for (auto& [place, joined] : by_place) all.push_back(std::move(joined));
  return all;
}

}  // namespace contprof
