#include "fr_dump/input/stream_files.h"

#include <algorithm>

namespace contprof {
namespace {

// An event is in the file of the round in which it reached the ring. Samples and GPU work get
// there up to this long after they begin.
constexpr std::int64_t kLatenessNs = 2'000'000'000;
constexpr std::int64_t kNameRoundingNs = 1'000'000;

}  // namespace

void StreamFiles::add(const std::string& path, const StreamFileName& name) {
  lanes_[index_of(name.lane)].push_back({path, name});
}

void StreamFiles::normalize() {
  const auto number = [](const NamedFile& file) { return file.name.number; };
  const auto is_copy = [&](const NamedFile& a, const NamedFile& b) {
    return number(a) == number(b);
  };
  for (std::vector<NamedFile>& files : lanes_) {
    std::ranges::stable_sort(files, {}, number);
    files.erase(std::unique(files.begin(), files.end(), is_copy), files.end());
  }
}

std::optional<RecordingInfo> StreamFiles::header() const {
  for (const std::vector<NamedFile>& files : lanes_) {
    for (auto file = files.rbegin(); file != files.rend(); ++file) {
      if (auto header = frd::header_if_readable(file->path)) return header;
    }
  }
  return std::nullopt;
}

// Names do not say when a stream ended, but they often show that it had not.
bool StreamFiles::has_ended_before(std::int64_t ns) const {
  const bool may_have = std::ranges::all_of(
      lanes_, [ns](const auto& files) { return files.empty() || files.back().name.begin_ns < ns; });
  return may_have && end_ns().value_or(ns) < ns;
}

std::int64_t StreamFiles::begin_ns() const {
  std::int64_t begin = kAllTime.end_ns;
  for (const std::vector<NamedFile>& files : lanes_) {
    if (!files.empty()) begin = std::min(begin, files.front().name.begin_ns);
  }
  return begin;
}

// The overview is written first, so it tells, and its files are the quickest to read.
std::optional<std::int64_t> StreamFiles::end_ns() const {
  const auto& [overview, detail] = lanes_;
  const bool lacks_overview =
      overview.empty() ||
      (!detail.empty() && detail.back().name.begin_ns > overview.back().name.begin_ns);
  std::optional<std::int64_t> end;
  for (const std::vector<NamedFile>& files : lanes_) {
    for (auto file = files.rbegin(); file != files.rend(); ++file) {
      try {
        end = std::max(end.value_or(0), frd::open_dump(file->path)->info().end_ns);
        break;
      } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): a Cut will warn
      }
    }
    if (end && (!lacks_overview || detail.empty() || *end >= detail.back().name.begin_ns)) break;
  }
  return end;
}

std::vector<StoredFile> StreamFiles::files_for(Period range) const {
  if (begin_ns() > range.end_ns || has_ended_before(range.begin_ns)) return {};
  std::vector<StoredFile> chosen;
  // Detail first: it is deleted first, and sizes taken in this order never put it ahead.
  for (const Lane lane : {Lane::kDetail, Lane::kOverview}) {
    const std::vector<NamedFile>& files = lanes_[index_of(lane)];
    for (auto file = files.begin(); file != files.end(); ++file) {
      if (file->name.begin_ns - kLatenessNs > range.end_ns) break;
      // Its events end before the first round that it has no share in.
      const auto next = std::next(file);
      const auto after = std::find_if(next, files.end(), [&next](const NamedFile& later) {
        return !later.name.continues || later.name.begin_ns != next->name.begin_ns;
      });
      if (after != files.end() && after->name.begin_ns + kNameRoundingNs < range.begin_ns) continue;
      const StoredFile stored = StoredFile::as_it_is_now(file->path);
      if (stored.bytes != 0) chosen.push_back(stored);  // else it is just being made
    }
  }
  return chosen;
}

}  // namespace contprof
