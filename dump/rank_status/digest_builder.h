// A DigestBuilder makes a rank's digest from its events, in bounded memory.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "dump/rank_status/digest.h"
#include "dump/rank_status/stack_tracker.h"

namespace contprof {

class DigestBuilder final : public EventSink {
 public:
  // Never the detail, nor more of the overview than its end.
  bool wants(Section section, std::int64_t begin_ns, std::int64_t end_ns) const override;
  void begin(const RecordingInfo& info) override;
  void section(Section section) override;
  void event(const Event& event) override;

  RankDigest finish();

 private:
  using Key = std::tuple<std::string, Channel::Way, std::int64_t>;
  using History = std::map<std::uint64_t, CollectiveRecord>;

  void add_collective(const Event& event);
  std::int64_t recent_ns() const;
  // Once the collectives have been given: events that end before this are not needed.
  std::int64_t needed_from_ns() const;
  StackTracker& stacks();

  RankDigest digest_;
  std::map<std::string, std::vector<RankRun>> members_;
  std::map<std::uint32_t, std::string> thread_names_;
  std::map<Key, History> histories_;
  std::map<Key, std::uint64_t> counted_from_;
  std::size_t calls_kept_ = 0;
  Section section_ = Section::kOpen;
  std::int64_t first_ns_ = INT64_MAX;  // when the first call ended
  std::int64_t active_ns_ = 0;         // when the last call began
  std::uint32_t caller_ = 0;
  std::int64_t step_ns_ = 0;
  std::int64_t overview_from_ns_ = 0;
  std::int64_t from_ns_ = 0;
  std::optional<StackTracker> stacks_;
};

}  // namespace contprof
