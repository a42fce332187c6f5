// The Governor chooses each event's lane, so that the overview lasts for the whole window.
//
// Every overview chunk costs a share of the window, and time pays the debt off. A writer
// that fills a chunk while the debt is too high looks at what filled it, and either raises
// the threshold or moves the busiest names to the detail lane. Writers do this themselves
// because a flood can fill a small lane sooner than a background thread would wake.
#pragma once

#include <atomic>
#include <string_view>
#include <vector>

#include "recorder/ring/layout.h"
#include "recorder/ring/record.h"

namespace contprof {

class Governor {
 public:
  static constexpr Ticks kBaseThreshold = ticks_from_ms(1);

  Governor(const RingView& view, Ticks window);

  Ticks threshold() const { return header_.overview_threshold.load(std::memory_order_relaxed); }

  Lane lane_for(const Record& record) const {
    const bool stays = !goes_by_length(record) || record.end - record.start >= threshold();
    return stays ? Lane::kOverview : Lane::kDetail;
  }

  // Whether this label's short ranges go to the detail lane.
  bool is_busy(std::uint32_t label_id) const {
    return busy_[label_id & (busy_.size() - 1)].load(std::memory_order_relaxed);
  }

  // Called by the owner of an overview chunk that took `fill_time` to fill.
  void charge(std::string_view chunk, Ticks fill_time);
  // Undoes a step of the measures once the debt is paid. Called now and then.
  void relax();

 private:
  bool goes_by_length(const Record& record) const {
    const Placement placement = traits(record.category).placement;
    return placement == Placement::kIfLong ||
           (placement == Placement::kUnlessBusy && is_busy(record.name.id));
  }
  void relieve(std::string_view chunk);

  Header& header_;
  Ticks window_;
  Ticks chunk_cost_;
  Ticks allowed_debt_;
  std::atomic<Ticks> paid_at_{0};
  std::atomic<bool> any_busy_{false};
  std::vector<std::atomic<bool>> busy_;  // by label id; 0 stands for all that have none
};

}  // namespace contprof
