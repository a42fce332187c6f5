#include "fr_dump/input/chrome_trace/trace_facts.h"

#include <algorithm>

#include "base/text.h"
#include "fr_dump/input/chrome_trace/json_scanner.h"

namespace contprof::chrome_trace {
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

  Value operator[](const std::string& key) const {
    const auto found = members_.find(key);
    return found != members_.end() ? found->second : Value();
  }

  // This serves as the `field` of Fields<T>::each.
  void operator()(const std::string& key, auto& value, auto... /*if_set*/) const {
    if (const Value found = (*this)[key]) get(found, value);
  }

 private:
  static void get(const Value& value, std::string& text) {
    std::string space;
    text = cut_utf8(text_of(value, space), kLongestSentence);
  }
  static void get(const Value& value, bool& flag) { flag = value.raw == "true"; }
  template <std::integral T>
  static void get(const Value& value, T& number) {
    constexpr std::int64_t kMost = sizeof(T) == 8 ? kLatestNs : INT32_MAX;
    number = static_cast<T>(std::clamp<std::int64_t>(integer_of(value).value_or(0), 0, kMost));
  }
  static void get(const Value& value, double& number) {
    const double given = real_of(value).value_or(0);
    number = given > 0 ? std::min(given, 1e9) : 0;
  }
  static void get(const Value& value, TriggerKind& kind) {
    kind = TriggerKind::named(label_of(value));
  }
  static void get(const Value& value, std::optional<Subject>& subject) {
    Fields<Subject>::each(subject.emplace(), Members(value));
    subject->end_ns = std::max(subject->start_ns, subject->end_ns);
  }
  static void get(const Value& value, Trigger& trigger) {
    Fields<Trigger>::each(trigger, Members(value));
  }
  static void get(const Value& list, std::vector<std::string>& texts) {
    for_each_item(list, [&texts](const Value& item) {
      if (texts.size() < kMostEntries) get(item, texts.emplace_back());
    });
  }
  template <typename T>
  static void get(const Value& object, std::map<std::string, T>& map) {
    const Members members(object);
    for (const auto& [key, value] : members.members_) get(value, map[key]);
  }

  std::map<std::string, Value> members_;
};

std::optional<RankInfo> rank_in(const Members& members) {
  if (integer_of(members["rank"]).value_or(-1) < 0) return std::nullopt;
  RankInfo place;
  members("rank", place.rank);
  members("world_size", place.world_size);
  return place;
}

// The trace's times are on one clock already, so the rank's offset is left out.
RecordingInfo recording_in(const Members& members) {
  RecordingInfo info;
  each_plain_field(info, members);
  members("begin_ns", info.begin_ns);
  info.rank = rank_in(members);
  Fields<CoverageInfo>::each(info.coverage, members);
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
      members("trace_pid", own_pids.emplace_back(own.back().pid));
    };
    for_each_item(member_of(value, "processes"), add_own);
    if (own.empty()) add_own(value);
  }
}

}  // namespace contprof::chrome_trace
