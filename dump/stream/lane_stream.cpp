#include "dump/stream/lane_stream.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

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

template <typename Step>
void LaneStream::attempt(Step step) {
  try {
    step();
  } catch (const std::exception& error) {
    // Without the file's name, so that the same cause reads the same.
    const auto* system = dynamic_cast<const std::system_error*>(&error);
    outcome_.failure = system != nullptr ? system->code().message() : error.what();
    take_stock();
    file_.reset();
  }
}

void LaneStream::take_stock() {
  if (file_ == nullptr) return;
  outcome_.events += file_->events() - std::exchange(counted_events_, file_->events());
  outcome_.bytes += file_->bytes() - std::exchange(counted_bytes_, file_->bytes());
}

void LaneStream::begin_file() {
  take_stock();
  file_.reset();
  counted_events_ = counted_bytes_ = 0;
  const bool is_new = std::filesystem::create_directories(retention_.settings().folder);
  outcome_.remade_folder |= std::exchange(has_had_folder_, true) && is_new;
  const StreamFileName name{round_->id, round_->time.begin_ns, next_number_++,
                            files_in_round_++ != 0, lane_};
  file_ = std::make_unique<StreamFile>(retention_, name, *round_);
  file_->begin_round(*round_);
}

void LaneStream::begin_round(const StreamRound& round) {
  round_ = &round;
  files_in_round_ = 0;
  attempt([this] {
    if (file_ == nullptr || !file_->reopen()) return begin_file();
    files_in_round_ = 1;
    file_->begin_round(*round_);
    if (lane_ == Lane::kOverview && !file_->names_groups_of(*round_)) {
      file_->end_round(*round_, 0);
      file_->finish(*round_);
      begin_file();
    }
  });
}

void LaneStream::event(const Event& event) {
  ++offered_;
  if (file_ == nullptr) return;
  attempt([&] {
    if (file_->is_full()) {
      file_->end_round(*round_, 0);
      file_->finish(*round_);
      begin_file();
    }
    file_->event(event);
  });
}

LaneStream::RoundResult LaneStream::end_round(bool is_whole) {
  attempt([&] {
    if (file_ == nullptr) return;
    file_->end_round(*round_, is_whole ? files_in_round_ : 0);
    const bool is_due = file_->is_due(*round_);
    is_due ? file_->finish(*round_) : file_->close();
    take_stock();
    if (is_due) file_.reset();
  });
  outcome_.dropped = std::exchange(offered_, 0) - outcome_.events;
  return std::exchange(outcome_, {});
}

void LaneStream::finish(const StreamRound& last) {
  attempt([&] {
    if (file_ != nullptr && file_->reopen()) file_->finish(last);
  });
  file_.reset();
}

}  // namespace contprof
