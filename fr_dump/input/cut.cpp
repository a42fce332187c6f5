#include "fr_dump/input/cut.h"

#include <algorithm>
#include <exception>
#include <filesystem>
#include <set>
#include <tuple>

#include "fr_dump/model/clipper.h"
#include "recorder/ring/snapshot.h"

namespace contprof {
namespace {

// The oldest stay open, since a running stream may delete them at any moment.
constexpr std::size_t kFilesKeptOpen = 64;

std::optional<Lane> lane_named(std::string_view name) {
  for (const Lane lane : kLanes) {
    if (name == name_of(lane)) return lane;
  }
  return std::nullopt;
}

// Gathers the times for which each lane is complete, from files in their order.
class WholeTimes {
 public:
  void add(const frd::Reader& reader, Coverage& coverage) {
    const std::optional<frd::Checkpoint>& checkpoint = reader.checkpoint();
    if (!checkpoint) {
      coverage.lanes = reader.coverage().lanes;
      return;
    }
    const bool follows = checkpoint->lane == last_lane_ && checkpoint->number == last_number_ + 1;
    in_a_row_ = follows ? in_a_row_ + 1 : 1;
    last_lane_ = checkpoint->lane;
    last_number_ = checkpoint->number;
    for (const frd::Checkpoint::Stretch& stretch : checkpoint->whole) {
      const std::optional<Lane> lane = lane_named(stretch.lane);
      if (lane && stretch.files <= in_a_row_) coverage.lane(*lane).add(stretch.time);
    }
  }

 private:
  std::string last_lane_;
  std::uint64_t last_number_ = 0;
  std::uint64_t in_a_row_ = 0;
};

// A range that one file has as open, another can have as ended.
class OpenRanges {
 public:
  void add(const Event& range) {
    starts_.insert(range.start_ns);
    latest_start_ns_ = std::max(latest_start_ns_, range.start_ns);
    keys_.emplace(range.start_ns, range.tid, range.category, name_key(range.name));
  }
  bool has(const Event& range) const {
    return range.start_ns <= latest_start_ns_ && starts_.contains(range.start_ns) &&
           keys_.contains(
               {range.start_ns, range.tid, range.category, std::string(name_key(range.name))});
  }

 private:
  std::int64_t latest_start_ns_ = -1;
  std::set<std::int64_t> starts_;
  std::set<std::tuple<std::int64_t, std::uint32_t, Category, std::string>> keys_;
};

}  // namespace

StoredFile StoredFile::as_it_is_now(const std::string& path) {
  std::error_code error;  // then the size is the largest there is, and opening it says why
  return {path, std::filesystem::file_size(path, error)};
}

Period time_in_file(const frd::Reader& reader) {
  return reader.checkpoint() ? reader.checkpoint()->time : reader.info().time();
}

Cut::Cut(const std::vector<StoredFile>& files, Period range) {
  Period held = kNoTime;
  WholeTimes whole;
  std::exception_ptr failure;
  for (const StoredFile& file : files) {
    std::unique_ptr<frd::Reader> reader;
    try {
      reader = frd::open_dump(file.path, file.bytes);
    } catch (const std::runtime_error& error) {
      failure = std::current_exception();
      warnings_.emplace_back(error.what());
      continue;
    }
    if (const Period time = time_in_file(*reader); time.meets(range)) held = held.hull(time);
    for (const std::string& warning : reader->warnings()) {
      warnings_.push_back((files.size() > 1 ? file.path + ": " : "") + warning);
    }
    whole.add(*reader, coverage_);
    add_info(*reader);
    expected_events_ += reader->events_in(range);
    const auto lane = reader->checkpoint() ? lane_named(reader->checkpoint()->lane) : std::nullopt;
    if (parts_.size() >= kFilesKeptOpen) reader.reset();
    parts_.push_back({file, lane, std::move(reader)});
  }
  if (parts_.empty() && failure) std::rethrow_exception(failure);
  if (!held.meets(range) || range.ns() < 0) throw NothingInRange();
  coverage_.is_cut = true;
  coverage_.range = held.within(range);
  coverage_.normalize();
  warnings_on_opening_ = warnings_.size();
  edges_ = {range.begin_ns, coverage_.range.end_ns};
  describe_cut(coverage_, std::clamp(info_.begin_ns, range.begin_ns, coverage_.range.begin_ns),
               info_);
  if (info_.trigger.kind == TriggerKind::kStream) info_.trigger.time_ns = info_.end_ns;
}

void Cut::add_info(const frd::Reader& reader) {
  const RecordingInfo& next = reader.info();
  if (parts_.empty()) info_ = next;
  info_.begin_ns = std::min(info_.begin_ns, next.begin_ns);
  for (const auto& [tid, name] : next.threads) info_.threads[tid] = name;
  for (const auto& [name, ranks] : next.groups) info_.groups[name] = ranks;
  if (next.rank) info_.rank = next.rank;
  for (const auto& [name, count] : next.coverage.lost) {
    info_.coverage.lost[name] = std::max(info_.coverage.lost[name], count);
  }
  if (next.end_ns > info_.end_ns) {
    info_.end_ns = next.end_ns;
    info_.sources = next.sources;
  }
}

// Only a dump has any, and it is the only part.
std::map<std::string, std::string> Cut::attachments() const {
  if (parts_.size() != 1) return {};
  return parts_.front().reader->attachments();
}

void Cut::read_part(const Part& part, Section section, Period time,
                    const frd::Reader::Visitor& visit, frd::Damage& damage, const EventSink& sink) {
  if (part.reader != nullptr) return part.reader->read_part(section, time, visit, damage, sink);
  frd::open_dump(part.file.path, part.file.bytes)->read_part(section, time, visit, damage, sink);
}

void Cut::read(EventSink& sink) {
  warnings_.resize(warnings_on_opening_);
  frd::Damage damage;
  Clipper clipper(edges_, sink);
  OpenRanges open;
  sink.begin(info_);

  // What the last file has as open is all that ends in a later one, or never.
  sink.section(Section::kOpen);
  const auto last = std::find_if(parts_.rbegin(), parts_.rend(),
                                 [](const Part& part) { return part.lane != Lane::kDetail; });
  if (last != parts_.rend()) {
    const auto take_open = [&](const Event& range) {
      if (last->lane) open.add(range);
      clipper.event(range);
    };
    read_part(*last, Section::kOpen, edges_, take_open, damage, sink);
    clipper.flush();
  }

  const auto take = [&](const Event& event) {
    if (!open.has(event)) clipper.event(event);
  };
  // A dump keeps its last collectives apart. A stream has them all in its overview.
  if (last != parts_.rend() && !last->lane) {
    sink.section(Section::kCollectives);
    read_part(*last, Section::kCollectives, edges_, take, damage, sink);
    clipper.flush();
  }
  for (const Lane lane : kLanes) {
    sink.section(section_of(lane));
    for (const Part& part : parts_) {
      if (part.lane.value_or(lane) == lane) {
        read_part(part, section_of(lane), edges_, take, damage, sink);
      }
    }
    clipper.flush();
  }
  damage.report(info_.coverage, warnings_);
  sink.end(info_);
}

}  // namespace contprof
