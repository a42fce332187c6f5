#include "fr_dump/input/chrome_trace/trace_facts.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "fr_dump/input/chrome_trace/json_values.h"

namespace contprof::kineto {
namespace {

constexpr std::size_t kMostEntries = 256;
constexpr std::size_t kLongestSentence = 1024;

// An object's members, scanned once.
class Members {
 public:
  explicit Members(const Value& object) {
    for_each_member(object, [this](const Value& key, const Value& value) {
      if (members_.size() < kMostEntries) members_[label_of(key)] = value;
    });
  }

  const std::map<std::string, Value>& all() const { return members_; }
  Value operator[](const std::string& key) const {
    const auto found = members_.find(key);
    return found != members_.end() ? found->second : Value();
  }
  std::string text(const std::string& key) const { return sentence_of((*this)[key]); }
  std::int64_t count(const std::string& key, std::int64_t most = kLatestNs) const {
    return std::clamp<std::int64_t>(integer_of((*this)[key]).value_or(0), 0, most);
  }
  std::uint32_t id(const std::string& key) const {
    return static_cast<std::uint32_t>(count(key, INT32_MAX));
  }
  double real(const std::string& key) const {
    const double number = real_of((*this)[key]).value_or(0);
    return number > 0 ? std::min(number, 1e9) : 0;
  }

  static std::string sentence_of(const Value& value) {
    std::string space;
    return std::string(cut_utf8(text_of(value, space), kLongestSentence));
  }

 private:
  std::map<std::string, Value> members_;
};

std::optional<RankInfo> rank_in(const Members& members) {
  if (integer_of(members["rank"]).value_or(-1) < 0) return std::nullopt;
  return RankInfo{members.id("rank"), members.id("world_size")};
}

Trigger trigger_in(const Members& members) {
  Trigger trigger;
  trigger.kind = members.text("kind");
  trigger.reason = members.text("reason");
  trigger.time_ns = members.count("time_ns");
  trigger.incident = members.text("incident");
  trigger.tid = members.id("tid");
  trigger.recovered = members["recovered"].raw == "true";
  trigger.merged = members.count("merged");
  trigger.suppressed = members.count("suppressed");
  if (!members["subject"]) return trigger;
  const Members subject(members["subject"]);
  trigger.subject = {subject.text("category"),
                     subject.text("name"),
                     subject.text("args"),
                     subject.id("tid"),
                     subject.count("start_ns"),
                     std::max(subject.count("start_ns"), subject.count("end_ns")),
                     subject["unfinished"].raw == "true",
                     subject.real("limit_ms")};
  return trigger;
}

// The inverse of dump/recording_info.h.
RecordingInfo recording_in(const Members& members) {
  RecordingInfo info;
  info.written_by = members.text("written_by");
  info.host = members.text("host");
  info.pid = members.id("pid");
  info.program = members.text("program");
  info.job = members.text("job");
  info.rank = rank_in(members);
  info.buffer = members.count("buffer");
  info.window_s = members.real("window_s");
  info.begin_ns = members.count("begin_ns");
  info.end_ns = members.count("end_ns");
  info.trigger = trigger_in(Members(members["trigger"]));
  CoverageInfo& coverage = info.coverage;
  const Members held(members["held_s"]);
  const Members lost(members["lost"]);
  const Members sources(members["sources"]);
  for (const std::string lane : {"overview", "detail"}) coverage.held_s[lane] = held.real(lane);
  for (const auto& [name, count] : lost.all()) coverage.lost[name] = lost.count(name);
  for (const auto& [name, status] : sources.all()) info.sources[name] = sources.text(name);
  coverage.before_window = members.count("before_window");
  coverage.buffer_for_window = members.count("buffer_for_window");
  coverage.overview_threshold_ms = members.real("overview_threshold_ms");
  coverage.threshold_raises = members.count("threshold_raises");
  coverage.names_moved_to_detail = members.count("names_moved_to_detail");
  for_each_item(members["left_out"], [&coverage](const Value& sentence) {
    if (coverage.left_out.size() == kMostEntries) return;
    coverage.left_out.push_back(Members::sentence_of(sentence));
  });
  return info;
}

}  // namespace

void TraceFacts::add(std::string_view key, const Value& value) {
  if (key == "baseTimeNanoseconds") {
    base_ns = std::clamp<std::int64_t>(integer_of(value).value_or(0), 0, kLatestNs);
  } else if (key == "host_name") {
    host = label_of(value);
  } else if (key == "distributedInfo") {
    const Members members(value);
    rank = rank_in(members);
    groups.clear();
    for_each_item(members["pg_config"], [this](const Value& group) {
      if (groups.size() == kMostEntries || !member_of(group, "pg_name")) return;
      std::vector<std::uint32_t>& ranks = groups[label_of(member_of(group, "pg_name"))];
      for_each_item(member_of(group, "ranks"), [&ranks](const Value& member) {
        ranks.push_back(static_cast<std::uint32_t>(integer_of(member).value_or(0)));
      });
    });
  } else if (key == "contprof" && member_of(value, "written_by")) {
    own.clear();
    own_pids.clear();
    const auto add_own = [this](const Value& recording) {
      if (own.size() == kMostProcesses) return;
      const Members members(recording);
      own.push_back(recording_in(members));
      own_pids.push_back(members.id(members["trace_pid"] ? "trace_pid" : "pid"));
    };
    for_each_item(member_of(value, "processes"), add_own);
    if (own.empty()) add_own(value);
  }
}

}  // namespace contprof::kineto
