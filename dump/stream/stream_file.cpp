#include "dump/stream/stream_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace contprof {
namespace {

// Each round that changes it repeats the open work, so thousands of waiting requests would
// crowd out all else. A finished file has them all.
std::vector<Event> oldest_open_work(const std::vector<Event>& open) {
  std::array<std::size_t, 2> room{2048, 256};  // nested ranges, and others
  std::vector<Event> kept;
  for (const Event& range : open) {
    std::size_t& left = room[(range.flags & kOverlapping) != 0 ? 1 : 0];
    if (left == 0) continue;
    --left;
    kept.push_back(range);
  }
  return kept;
}

std::size_t hash_of(const std::vector<Event>& ranges) {
  std::size_t hash = 0;
  for (const Event& range : ranges) {
    const StringHash text;
    for (const std::size_t part : {static_cast<std::size_t>(range.start_ns), text(range.name),
                                   text(range.args), std::size_t{range.flags}}) {
      hash = hash * 1'000'003 + part;
    }
  }
  return hash;
}

// Brings `known` up to date, and returns the entries that changed.
template <typename Map>
Map news_in(const Map& current, Map& known) {
  Map news;
  for (const auto& [key, value] : current) {
    if (std::exchange(known[key], value) != value) news[key] = value;
  }
  return news;
}

frd::Checkpoint first_checkpoint(const StreamFileName& name, const StreamRound& round) {
  frd::Checkpoint first;
  first.stream = name.id;
  first.number = name.number;
  first.lane = name_of(name.lane);
  first.time = {round.time.begin_ns, round.time.begin_ns};
  return first;
}

}  // namespace

StreamFile::StreamFile(Retention& retention, const StreamFileName& name, const StreamRound& round)
    : retention_(retention),
      lane_(name.lane),
      path_(retention.settings().folder + "/" + name.spell(round.info.host, round.info.pid)),
      so_far_(first_checkpoint(name, round)),
      writer_(*this) {
  groups_ = round.info.groups;
  RecordingInfo header = round.info;
  header.end_ns = header.trigger.time_ns = round.time.begin_ns;
  writer_.begin(header);
  writer_.checkpoint(so_far_);
  writer_.section(section_of(lane_));
  so_far_.threads = std::move(header.threads);
  so_far_.sources = std::move(header.sources);
  so_far_.lost = std::move(header.coverage.lost);
}

StreamFile::~StreamFile() {
  if (file_ && bytes_ == 0) unlink(path_.c_str());
}

bool StreamFile::reopen() {
  file_ = above_standard(open(path_.c_str(), O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC));
  struct stat status {};
  return file_ && fstat(file_.get(), &status) == 0 &&
         static_cast<std::uint64_t>(status.st_size) == bytes_;
}

void StreamFile::begin_round(const StreamRound& round) {
  if (lane_ != Lane::kOverview) return;
  const std::vector<Event> open = oldest_open_work(round.open);
  const std::size_t hash = hash_of(open);
  if (std::exchange(open_work_hash_, hash) != hash) writer_.open_work(open);
}

void StreamFile::event(const Event& event) {
  ++unsaved_events_;
  writer_.event(event);
  if (writer_.is_between_blocks()) save();
}

void StreamFile::end_round(const StreamRound& round, std::uint64_t files) {
  frd::Checkpoint news;
  news.time = {so_far_.time.begin_ns, round.time.end_ns};
  news.threads = news_in(round.info.threads, so_far_.threads);
  news.sources = news_in(round.info.sources, so_far_.sources);
  news.lost = news_in(round.info.coverage.lost, so_far_.lost);
  if (files != 0) news.whole.push_back({so_far_.lane, round.time, files});
  so_far_.add(news);
  writer_.checkpoint(news);
  save();
}

void StreamFile::finish(const StreamRound& last) {
  if (lane_ == Lane::kOverview) {
    writer_.section(Section::kOpen);
    for (const Event& range : last.open) writer_.event(range);
  }
  writer_.put_in_footer(so_far_);
  writer_.end(last.info);
  save();
}

bool StreamFile::is_full() const { return bytes_ >= retention_.file_bytes(); }

bool StreamFile::is_due(const StreamRound& round) const {
  constexpr std::size_t kMostGoneThreads = 1024;
  return is_full() || round.time.end_ns - so_far_.time.begin_ns >= retention_.file_ns() ||
         so_far_.threads.size() > round.info.threads.size() + kMostGoneThreads;
}

void StreamFile::save() {
  retention_.make_room(unsaved_.size());
  if (bytes_ == 0) {
    // Rounds reopen it, so its owner must be able to write it.
    const mode_t mode = retention_.settings().mode | S_IWUSR;
    file_ = above_standard(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (!file_) throw_errno("cannot write " + path_);
    fchmod(file_.get(), mode);  // whatever the umask is
  }
  if (!write_all(file_.get(), unsaved_)) {
    const int cause = errno;
    [[maybe_unused]] const int taken_back = ftruncate(file_.get(), static_cast<off_t>(bytes_));
    errno = cause;
    throw_errno("cannot write " + path_);
  }
  bytes_ += unsaved_.size();
  unsaved_.clear();
  events_ += std::exchange(unsaved_events_, 0);
}

}  // namespace contprof
