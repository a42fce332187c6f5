#include "dump/rank_status/digest_line.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "dump/json.h"

namespace contprof {
namespace {

struct LineRoom {
  std::size_t done;  // calls of each channel
  std::size_t pending;
  std::size_t waits;
  std::size_t text;  // bytes of a name
  std::size_t busiest;
};

// The last is for names that are all escapes.
constexpr std::array<LineRoom, 7> kLineRooms{{{12, 4, 256, 200, 4},
                                              {6, 2, 256, 120, 4},
                                              {3, 2, 128, 120, 4},
                                              {2, 1, 64, 80, 3},
                                              {1, 1, 32, 80, 2},
                                              {1, 1, 0, 80, 0},
                                              {1, 1, 0, 16, 0}}};
constexpr std::size_t kMostRunsInLine = 16;

class LineWriter {
 public:
  LineWriter(const RankDigest& digest, LineRoom room) : digest_(digest), room_(room) {}

  // With as many channels as fit. False if that is not all.
  bool write();
  std::string take() { return std::move(text_); }

 private:
  std::string_view cut(std::string_view text) const { return cut_utf8(text, room_.text); }
  void write_head(Json& json) const;
  void write_code(Json& json, const CodeLine& at) const;
  void write_stuck_frame(Json& json, std::string_view key,
                         const std::optional<StuckFrame>& stuck) const;
  std::string channel_text(const Channel& channel) const;

  const RankDigest& digest_;
  LineRoom room_;
  std::string text_;
};

void LineWriter::write_code(Json& json, const CodeLine& at) const {
  // Of a path, the end matters.
  std::string_view file = at.file;
  file.remove_prefix(file.size() - std::min(file.size(), room_.text));
  json.field("function", cut(at.function)).field("file", file).field("line", at.line);
}

void LineWriter::write_stuck_frame(Json& json, std::string_view key,
                                   const std::optional<StuckFrame>& stuck) const {
  if (!stuck) return;
  write_code(json.key(key).open('{'), stuck->at);
  json.field("ms", stuck->ms).field("thread", cut(stuck->thread));
  if (stuck->is_moving) json.field("moving", true);
  if (stuck->holds_gil) json.field("gil", true);
  if (stuck->inside) {
    const CodeLine& inside = *stuck->inside;
    write_code(json.key("inside").open('{'),
               {inside.function, std::string(base_name(inside.file)), inside.line});
    json.close('}');
  }
  json.close('}');
}

void LineWriter::write_head(Json& json) const {
  const RankInfo& place = digest_.place;
  json.field(kDigestKey, kDigestVersion).field("incident", cut(digest_.incident));
  json.field("rank", place.rank).field("world_size", place.world_size);
  if (!digest_.channels.empty()) {
    const Channel& channel = digest_.channels.front();
    const CollectiveRecord& last = channel.pending() ? *channel.pending() : channel.calls.back();
    json.key("last_collective").open('{').field("group", cut(channel.group));
    json.field("sequence", last.sequence).field("kind", cut(last.what.kind));
    json.field("state", CollectiveRecord::kStateNames[index_of(last.state)]).close('}');
  }
  write_stuck_frame(json, "stuck", digest_.stuck);
  write_stuck_frame(json, "gil_holder", digest_.gil_holder);
  json.field("life", RankDigest::kLifeNames[index_of(digest_.life)]);
  json.field("trigger", cut(digest_.trigger.name()));
  if (digest_.is_dead()) json.field("reason", cut(digest_.reason));
  if (digest_.limit_ms > 0) json.field("limit_ms", digest_.limit_ms);
  json.field("host", cut(digest_.host)).field("pid", digest_.pid);
  json.field("end_ns", digest_.end_ns).field("clock_offset_ns", place.clock_offset_ns);
  json.field("clock_error_ns", place.clock_error_ns);
  if (digest_.step) json.field("step", *digest_.step);
  json.key("busiest").open('[');
  for (std::size_t i = 0; i < std::min(room_.busiest, digest_.busiest.size()); ++i) {
    write_code(json.open('{'), digest_.busiest[i].at);
    json.field("share", digest_.busiest[i].share).close('}');
  }
  json.close(']').key("omitted").open('[');
  for (const auto& [group, what] : digest_.omitted) {
    json.open('[').value(cut(group)).value(cut(what.kind)).value(what.bytes);
    json.value(cut(what.dtype)).close(']');
  }
  json.close(']');
}

std::string LineWriter::channel_text(const Channel& channel) const {
  std::string text;
  Json json(text);
  json.open('{').field("group", channel.group);
  if (channel.way != Channel::Way::kAll) {
    json.field("way", Channel::kWayNames[index_of(channel.way)]).field("peer", channel.peer);
  }
  if (channel.counted_from != 0) json.field("counted_from", channel.counted_from);
  if (!channel.members.empty() && channel.members.size() <= kMostRunsInLine) {
    json.key("members").open('[');
    for (const RankRun& run : channel.members) {
      json.open('[').value(run.first).value(run.count).value(run.step).close(']');
    }
    json.close(']');
  }
  const std::vector<CollectiveRecord>& calls = channel.calls;
  const std::size_t at = channel.pending() ? channel.pending() - calls.data() : calls.size();
  json.key("calls").open('[');
  for (std::size_t i = at - std::min(at, room_.done); i < calls.size(); ++i) {
    if (i >= at + room_.pending && i + 1 != calls.size()) continue;
    const CollectiveRecord& call = calls[i];
    json.open('[').value(call.sequence).value(call.what.kind).value(call.what.bytes);
    json.value(call.what.dtype).value((digest_.end_ns - call.start_ns) / 1000);
    json.value((call.end_ns - call.start_ns) / 1000);
    json.value(CollectiveRecord::kStateNames[index_of(call.state)]).close(']');
  }
  json.close(']');
  if (const std::size_t count = std::min(room_.waits, channel.waits.size())) {
    json.field("pace_ms", channel.pace_ms).field("last_wait", channel.last_wait);
    json.key("waits").open('[');
    for (const std::uint32_t wait : std::span(channel.waits).last(count)) json.value(wait);
    json.close(']');
  }
  json.close('}');
  return text;
}

bool LineWriter::write() {
  constexpr std::size_t kEndingBytes = 20;
  Json json(text_);
  write_head(json.open('{'));
  json.key("channels").open('[');
  bool is_whole = true;
  for (const Channel& channel : digest_.channels) {
    const std::string more = channel_text(channel);
    is_whole = text_.size() + more.size() + kEndingBytes <= kLongestDigestLine;
    if (!is_whole) break;
    json.raw(more);
  }
  json.close(']');
  if (!is_whole || digest_.lacks_channels) json.field("partial", true);
  json.close('}');
  return is_whole && text_.size() <= kLongestDigestLine;
}

}  // namespace

std::string digest_line(const RankDigest& digest) {
  std::string line;
  for (const LineRoom& room : kLineRooms) {
    // To shorten names to nothing is not worth another channel.
    if (&room == &kLineRooms.back() && line.size() <= kLongestDigestLine) break;
    LineWriter writer(digest, room);
    const bool is_whole = writer.write();
    line = writer.take();
    if (is_whole) break;
  }
  return line;
}

void DigestLogger::begin(const RecordingInfo& info) {
  has_begun_ = true;
  if (is_distributed(info)) builder_.emplace().begin(info);
  if (next_ != nullptr) next_->begin(info);
}

void DigestLogger::section(Section section) {
  if (builder_) builder_->section(section);
  if (next_ != nullptr) next_->section(section);
}

void DigestLogger::event(const Event& event) {
  if (builder_) builder_->event(event);
  if (next_ != nullptr) next_->event(event);
}

void DigestLogger::end(const RecordingInfo& info) {
  if (next_ != nullptr) next_->end(info);
}

void DigestLogger::log() noexcept {
  try {
    // Json leaves nothing for say() to escape.
    if (builder_) say(digest_line(builder_->finish()));
  } catch (const std::exception&) {
    say_once("there was no memory to log this rank's digest");
  }
  builder_.reset();
}

void DigestLogger::log_without_dump(EventSource& source, const RecordingInfo& info) noexcept {
  next_ = nullptr;
  try {
    // A ring can be read only once. If that was cut short, the collectives have come first.
    if (!has_begun_ && is_distributed(info)) source.read(*this);
  } catch (const std::exception&) {
    return;
  }
  log();
}

}  // namespace contprof
