#pragma once

#include <algorithm>

#include "base/clock.h"
#include "recorder/ring/layout.h"

namespace contprof {

// An amount that may be spent, and that grows back at a steady rate up to a limit.
class Allowance {
 public:
  Allowance(double per_second, double most) : per_second_(per_second), most_(most), left_(most) {}

  // Bytes that take this share of the overview lane in one window. A quarter may go at once.
  static Allowance of_overview(const RingView& view, double share) {
    const double bytes =
        share * static_cast<double>(view.geometry().lanes[index_of(Lane::kOverview)].bytes());
    return {bytes / std::max(to_seconds(view.header().window), 1e-3), bytes / 4};
  }

  void grow(Ticks elapsed) { left_ = std::min(left_ + per_second_ * to_seconds(elapsed), most_); }
  void spend(std::size_t amount) { left_ = std::max(left_ - static_cast<double>(amount), -most_); }

  bool is_spent() const { return left_ <= 0; }
  bool is_low() const { return left_ <= most_ / 2; }
  Ticks time_to_earn(std::size_t amount) const {
    return ticks_from_seconds(static_cast<double>(amount) / per_second_);
  }

 private:
  double per_second_;
  double most_;
  double left_;
};

}  // namespace contprof
