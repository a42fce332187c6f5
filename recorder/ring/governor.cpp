#include "recorder/ring/governor.h"

#include <algorithm>
#include <array>
#include <bit>

namespace contprof {

// Half the lane is spent evenly over the window, and a fifth may go in a burst. That leaves
// room for the quarter that idle threads can pin.
Governor::Governor(const RingView& view, Ticks window)
    : header_(view.header()),
      window_(window),
      chunk_cost_(2 * window / view.geometry().lanes[index_of(Lane::kOverview)].chunk_count),
      allowed_debt_(window / 5 * 2),
      busy_(std::bit_ceil(view.name_index(Vocabulary::kLabels).size())) {
  header_.overview_threshold.store(kBaseThreshold, kRelaxed);
}

void Governor::charge(std::string_view chunk, Ticks fill_time) {
  const Ticks time = now();
  Ticks paid_at = paid_at_.load(kRelaxed);
  Ticks next = 0;
  do {
    // Debt older than the window has left the lane, whether or not it was paid.
    next = std::clamp(paid_at, time, time + window_) + chunk_cost_;
  } while (!paid_at_.compare_exchange_weak(paid_at, next, kRelaxed));

  const bool took_more_than_its_share =
      fill_time < chunk_cost_ * header_.slots_ever_used.load(kRelaxed);
  if (next - time > allowed_debt_ && took_more_than_its_share) relieve(chunk);
}

void Governor::relieve(std::string_view chunk) {
  std::array<std::uint32_t, 128> bytes_by_name{};
  std::size_t bytes_by_length = 0;
  const auto bucket = [&](const Record& record) -> std::uint32_t& {
    return bytes_by_name[record.name.id % bytes_by_name.size()];
  };
  const auto movable = [this](const Record& record) {
    return traits(record.category).placement == Placement::kUnlessBusy && !goes_by_length(record);
  };

  Record record;
  RecordDecoder tally(chunk);
  for (std::size_t left = chunk.size(); tally.next(record); left = tally.bytes_left()) {
    const auto bytes = static_cast<std::uint32_t>(left - tally.bytes_left());
    if (movable(record)) {
      bucket(record) += bytes;
    } else if (goes_by_length(record) && record.end - record.start >= threshold()) {
      bytes_by_length += bytes;
    }
  }
  if (bytes_by_length >= chunk.size() / 4 && threshold() < window_) {
    header_.overview_threshold.store(2 * threshold(), kRelaxed);
    header_.threshold_raises.fetch_add(1, kRelaxed);
    return;
  }

  std::size_t movable_bytes = 0;
  for (const std::uint32_t bytes : bytes_by_name) movable_bytes += bytes;
  // What filled this chunk may have been dealt with since. The rest is then not to blame.
  if (movable_bytes < chunk.size() / 4) return;
  const std::uint32_t most = *std::max_element(bytes_by_name.begin(), bytes_by_name.end());
  for (RecordDecoder names(chunk); names.next(record);) {
    if (!movable(record) || bucket(record) < most / 2) continue;
    if (!busy_[record.name.id % busy_.size()].exchange(true, kRelaxed)) {
      header_.names_moved_to_detail.fetch_add(1, kRelaxed);
    }
  }
  any_busy_.store(true, std::memory_order_release);
}

void Governor::relax() {
  if (paid_at_.load(kRelaxed) > now()) return;
  if (any_busy_.exchange(false, std::memory_order_acquire)) {
    for (auto& busy : busy_) busy.store(false, kRelaxed);
  } else if (threshold() > kBaseThreshold) {
    header_.overview_threshold.store(std::max(threshold() / 2, kBaseThreshold), kRelaxed);
  }
}

}  // namespace contprof
