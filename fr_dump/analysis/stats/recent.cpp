#include "fr_dump/analysis/stats/recent.h"

namespace contprof::views {

void RecentViews::count(const Event& event) {
  const double place = Period{time_.begin_ns, event.end_ns}.seconds() /
                       std::max(time_.seconds(), 1e-9) * static_cast<double>(counts_.size());
  ++counts_[static_cast<std::size_t>(std::clamp<double>(place, 0, counts_.size() - 1))];
}

Views RecentViews::read(StoredSource& source) const {
  constexpr std::uint64_t kEnoughEvents = 750'000;  // which can be sorted in memory
  std::size_t first = counts_.size();
  for (std::uint64_t events = 0; first > 0 && events < kEnoughEvents;) events += counts_[--first];
  Interest interest;
  if (first > 0) {
    const std::int64_t bin_ns = (time_.end_ns - time_.begin_ns) / std::ssize(counts_);
    interest.from_ns = time_.begin_ns + bin_ns * static_cast<std::int64_t>(first);
  }
  ViewsBuilder builder(source, interest);
  source.read(builder);
  return builder.finish();
}

}  // namespace contprof::views
