#pragma once

#include <cstdint>
#include <optional>
#include <utility>

namespace contprof::cuda {

// Keeps correlation ids rising through a recording, since readers join work to its launch by them.
// CUPTI counts from 1 again after it has been given up, so later sessions are shifted.
class CorrelationIds {
 public:
  void begin_session() { may_have_restarted_ = highest_.has_value(); }

  std::uint32_t shifted(std::uint32_t id) {
    // Records come in no order, so the first one need not have its session's lowest id.
    constexpr std::uint32_t kMostOutOfOrder = 1U << 22;
    if (std::exchange(may_have_restarted_, false)) {
      shift_ = highest_.value_or(0) - (id > kMostOutOfOrder ? id - kMostOutOfOrder : 0);
    }
    const std::uint32_t ours = id + shift_;
    // They wrap around.
    if (!highest_ || static_cast<std::int32_t>(ours - *highest_) > 0) highest_ = ours;
    return ours;
  }

 private:
  std::optional<std::uint32_t> highest_;
  std::uint32_t shift_ = 0;
  bool may_have_restarted_ = false;
};

}  // namespace contprof::cuda
