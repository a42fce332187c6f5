#include "dump/stream/retention.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/clock.h"
#include "base/text.h"
#include "dump/frd/frames.h"
#include "dump/stream/file_name.h"

namespace contprof {
namespace {

// Without this share, once the overview had filled the folder there would never be detail again.
constexpr std::uint64_t kShareKeptForDetail = 8;
// A folder can hold any number of files, so each scan remembers only the oldest.
constexpr std::size_t kOldestRemembered = 256;

struct AgedFile {
  bool is_past;  // one from the future was written before the clock was set back, so it is older
  std::int64_t modified_ns;
  std::string path;
  std::uint64_t bytes;

  auto operator<=>(const AgedFile&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct LaneFiles {
  std::uint64_t bytes = 0;
  std::set<AgedFile> oldest;
  bool has_more = false;

  void add(AgedFile file) {
    bytes += file.bytes;
    oldest.insert(std::move(file));
    if (oldest.size() <= kOldestRemembered) return;
    oldest.erase(std::prev(oldest.end()));
    has_more = true;
  }
};

// A word that a user has put into the name passes for a part of the host's.
bool remove_unless_renamed(const std::string& path) {
  // There is no header if its writer was killed before that.
  if (const std::optional<RecordingInfo> info = frd::header_if_readable(path)) {
    const std::string name(base_name(path));
    const std::optional<StreamFileName> parsed = StreamFileName::parse(name);
    if (!parsed || parsed->spell(info->host, info->pid) != name) return false;
  }
  return unlink(path.c_str()) == 0;
}

}  // namespace

std::uint64_t Retention::file_bytes() const {
  return std::clamp<std::uint64_t>(settings_.max_bytes / 128, 32 << 10, 256 << 20);
}

std::int64_t Retention::file_ns() const {
  return static_cast<std::int64_t>(std::min(settings_.max_age_s / 8, 1800.0) * kSecondNs);
}

std::uint64_t Retention::bytes_between_scans() const { return settings_.max_bytes / 128; }

void Retention::make_room(std::uint64_t bytes) {
  const std::int64_t time = monotonic_ns();
  if (bytes <= allowance_ && time < next_scan_ns_) {
    allowance_ -= bytes;
    return;
  }
  while (trim_some(bytes)) {
  }
  allowance_ = bytes_between_scans();
  next_scan_ns_ = time + std::min(file_ns(), 60 * kSecondNs);
}

void Retention::note_clock_step(std::int64_t ns) {
  stepped_ahead_ns_ = std::max<std::int64_t>(stepped_ahead_ns_ + ns, 0);
  stepped_at_ns_ = monotonic_ns();
}

std::int64_t Retention::expiry_ns(std::int64_t wall_ns) {
  const auto max_age_ns = static_cast<std::int64_t>(settings_.max_age_s * kSecondNs);
  if (monotonic_ns() - stepped_at_ns_ > max_age_ns) stepped_ahead_ns_ = 0;
  return wall_ns - stepped_ahead_ns_ - max_age_ns;
}

// True if it has to scan again for more to delete.
bool Retention::trim_some(std::uint64_t incoming) {
  constexpr std::uint64_t kMostWriters = 64;
  const std::int64_t wall_ns = sync_clocks().wall_ns;
  const std::int64_t expiry = expiry_ns(wall_ns);
  std::array<LaneFiles, kLanes.size()> lanes;
  std::set<std::string> writers;
  for_each_stream_file(settings_.folder, [&](const std::string& path, const StreamFileName& name) {
    struct stat status {};
    if (lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
    const std::int64_t modified_ns =
        std::clamp<std::int64_t>(status.st_mtim.tv_sec, 0, std::int64_t{1} << 32) * kSecondNs +
        status.st_mtim.tv_nsec;
    if (modified_ns < expiry && remove_unless_renamed(path)) return static_cast<void>(++deleted_);
    if (wall_ns - modified_ns < 10 * kSecondNs && writers.size() < kMostWriters) {
      writers.insert(name.id);
    }
    lanes[index_of(name.lane)].add({name.begin_ns < wall_ns + 60 * kSecondNs, modified_ns, path,
                                    static_cast<std::uint64_t>(status.st_size)});
  });

  // Another process may be about to write as much as this one.
  const std::uint64_t room =
      std::min(std::max<std::uint64_t>(writers.size(), 1) * (bytes_between_scans() + incoming),
               settings_.max_bytes / 2);
  auto& [overview, detail] = lanes;
  const std::uint64_t deleted_before = deleted_;
  while (overview.bytes + detail.bytes + room > settings_.max_bytes) {
    const bool detail_goes = detail.bytes > settings_.max_bytes / kShareKeptForDetail;
    LaneFiles& lane = detail_goes ? detail : overview;
    if (lane.oldest.empty()) return lane.has_more && deleted_ != deleted_before;
    const AgedFile file = lane.oldest.extract(lane.oldest.begin()).value();
    // One that cannot be deleted is not ours, and no reason to delete all of ours.
    if (remove_unless_renamed(file.path)) ++deleted_;
    lane.bytes -= file.bytes;
  }
  return false;
}

}  // namespace contprof
