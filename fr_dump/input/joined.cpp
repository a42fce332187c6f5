#include "fr_dump/input/joined.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "fr_dump/input/seam.h"
#include "fr_dump/model/stage.h"
#include "recorder/args.h"

namespace contprof {
namespace {

struct ChainLink {
  Process process;
  std::optional<Seam> seam;  // all but the first have one

  std::int64_t shift_ns() const { return seam ? seam->shift_ns() : 0; }
};
using Chain = std::vector<ChainLink>;

Period complete_time(const RecordingInfo& info, Lane lane) {
  const auto held = info.coverage.held_s.find(std::string(name_of(lane)));
  if (held == info.coverage.held_s.end() || !(held->second >= 0))
    return {info.begin_ns, info.end_ns};
  return {info.end_ns - std::llround(std::min(held->second, 1e9) * 1e9), info.end_ns};
}

// All before the seam comes from the earlier, so the later must not reach further back.
bool may_follow(const Process& earlier, const Process& later) {
  constexpr std::int64_t kSlackNs = 10'000'000;
  const RecordingInfo& a = earlier.info();
  const RecordingInfo& b = later.info();
  if (earlier.extent() || later.extent() || a.host != b.host || a.pid != b.pid || a.job != b.job ||
      a.coverage.left_out != b.coverage.left_out || b.begin_ns > a.end_ns) {
    return false;
  }
  return std::ranges::all_of(kLanes, [&](Lane lane) {
    return complete_time(a, lane).begin_ns <= complete_time(b, lane).begin_ns + kSlackNs;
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
      : chain_(std::move(chain)), last_(chain_->back().process.opener()()), info_(last_->info()) {
    for (const ChainLink& link : *chain_) {
      const RecordingInfo own = link.process.opener()()->info();
      const std::int64_t by_ns = link.shift_ns() - back_ns();
      info_.begin_ns = std::min(info_.begin_ns, own.begin_ns + by_ns);
      info_.threads.insert(own.threads.begin(), own.threads.end());
      for (const Lane lane : kLanes) {
        const Period time = complete_time(own, lane);
        extent_.whole[index_of(lane)].push_back({time.begin_ns + by_ns, time.end_ns + by_ns});
      }
    }
    extent_.range = {info_.begin_ns, info_.end_ns};
    extent_.tidy();
    info_.window_s = std::max(info_.window_s, extent_.seconds_of(Lane::kOverview));
    for (const Lane lane : kLanes) {
      info_.coverage.held_s[std::string(name_of(lane))] = extent_.seconds_of(lane);
    }
  }

  const RecordingInfo& info() const override { return info_; }
  const std::vector<std::string>& warnings() const override { return last_->warnings(); }
  std::map<std::string, std::string> attachments() const override { return last_->attachments(); }
  // Only a hole in a lane needs more than `held_s` can say.
  std::optional<Extent> extent() const override {
    const auto has_hole = [](const std::vector<Period>& whole) { return whole.size() > 1; };
    return std::ranges::any_of(extent_.whole, has_hole) ? std::optional(extent_) : std::nullopt;
  }

  void read(EventSink& sink) override {
    sink.begin(info_);
    for (const Section section :
         {Section::kOpen, Section::kCollectives, Section::kOverview, Section::kDetail}) {
      sink.section(section);
      for (const ChainLink& link : *chain_) {
        const bool is_last = &link == &chain_->back();
        if (section == Section::kOpen && !is_last) continue;
        LinkReader reader(link, section, back_ns(), sink);
        link.process.opener()()->read(reader);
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
    const std::string name = "trigger: " + trigger.kind;
    ArgsBuilder args;
    args.add("reason", std::string_view(trigger.reason));
    const std::int64_t ns =
        std::clamp(trigger.time_ns + link.shift_ns() - back_ns(), info_.begin_ns, info_.end_ns);
    sink.event({Category::kMark, 0, info_.pid, ns, ns, 0, name, args.bytes(), {}});
  }

  std::shared_ptr<const Chain> chain_;
  std::unique_ptr<StoredSource> last_;
  RecordingInfo info_;
  Extent extent_;
};

}  // namespace

std::vector<JoinedProcess> join_overlapping(std::span<Process> processes) {
  std::vector<std::size_t> order(processes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [processes](std::size_t i) {
    const RecordingInfo& info = processes[i].info();
    return std::tie(info.host, info.pid, info.job, info.end_ns);
  });

  std::map<std::size_t, JoinedProcess> by_place;
  for (std::size_t at = 0; at < order.size(); ++at) {
    auto chain = std::make_shared<Chain>(Chain{{processes[order[at]], std::nullopt}});
    std::size_t place = order[at];
    for (; at + 1 < order.size(); ++at) {
      Process& earlier = processes[order[at]];
      Process& later = processes[order[at + 1]];
      if (!may_follow(earlier, later)) break;
      const std::optional<Seam>& before = chain->back().seam;
      std::optional<Seam> seam = Seam::between(earlier, later, before ? &*before : nullptr);
      if (!seam) break;
      chain->push_back({later, std::move(seam)});
      place = std::min(place, order[at + 1]);
    }
    JoinedProcess joined{&processes[order[at]], std::nullopt};
    if (chain->size() > 1) {
      joined.whole.emplace(joined.last->path(),
                           [chain] { return std::make_unique<JoinedSource>(chain); });
    }
    by_place.emplace(place, std::move(joined));
  }
  std::vector<JoinedProcess> all;
  for (auto& [place, joined] : by_place) all.push_back(std::move(joined));
  return all;
}

}  // namespace contprof
