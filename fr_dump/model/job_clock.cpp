#include "fr_dump/model/job_clock.h"

#include <algorithm>

#include "base/text.h"
#include "dump/frd/format.h"

namespace contprof {
namespace {

std::optional<JobClock::Shift> measured_shift(const RecordingInfo& info) {
  // Only a crafted file is off by decades, and its sums must not overflow.
  constexpr std::int64_t kLargestShift = std::int64_t{1} << 59;
  if (!info.rank) return std::nullopt;
  if (info.rank->rank == 0) return JobClock::Shift{0, 0};
  if (info.rank->clock_error_ns < 0) return std::nullopt;
  return JobClock::Shift{std::clamp(info.rank->clock_offset_ns, -kLargestShift, kLargestShift),
                         info.rank->clock_error_ns};
}

std::vector<const RecordingInfo*> infos_of(std::span<const Recording> processes) {
  std::vector<const RecordingInfo*> infos;
  for (const Recording& process : processes) infos.push_back(&process.info());
  return infos;
}

}  // namespace

JobClock::JobClock(std::span<const Recording> processes) : JobClock(infos_of(processes)) {}

JobClock::JobClock(const std::vector<const RecordingInfo*>& recordings) {
  for (const RecordingInfo* info : recordings) {
    has_ranks_ |= recordings.size() > 1 && info->rank.has_value();
    const std::optional<Shift> shift = measured_shift(*info);
    if (!shift) continue;
    by_process_[{info->host, info->pid, info->rank->rank}] = *shift;
    Shift& best = by_host_.try_emplace(info->host, *shift).first->second;
    if (shift->error_ns < best.error_ns) best = *shift;
  }
  for (const RecordingInfo* info : recordings) {
    begin_ns_ = std::min(begin_ns_, info->begin_ns + shift_of(*info).ns);
  }
}

JobClock::Shift JobClock::shift_of(const RecordingInfo& info) const {
  if (!has_ranks_) return {};
  if (info.rank) {
    const auto own = by_process_.find({info.host, info.pid, info.rank->rank});
    if (own != by_process_.end()) return own->second;
  }
  const auto of_host = by_host_.find(info.host);
  return of_host != by_host_.end() ? of_host->second : Shift();
}

std::int64_t JobClock::whole_shift(const RecordingInfo& info) const {
  return shift_of(info).ns / frd::kTimeUnitNs * frd::kTimeUnitNs;
}

std::string JobClock::note_on(const RecordingInfo& info) const {
  if (!has_ranks_) return {};
  const Shift shift = shift_of(info);
  if (shift.error_ns < 0) return "on its own clock: the offset from rank 0's was not measured";
  if (shift.ns == 0 && shift.error_ns == 0) return "on rank 0's clock";
  return std::string("shifted by ") + (shift.ns < 0 ? "-" : "+") +
         format_seconds(std::abs(static_cast<double>(shift.ns)) / 1e9) +
         " to rank 0's clock within " + format_seconds(static_cast<double>(shift.error_ns) / 1e9);
}

}  // namespace contprof
