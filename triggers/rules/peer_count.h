#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "dump/events.h"
#include "triggers/rules/incident.h"

namespace contprof {

// Counts, as a dump goes by, the ranges like its subject and how many were over the limit.
class PeerCount final : public EventSink {
 public:
  using Report = std::function<void(std::uint64_t total, std::uint64_t breaching)>;

  PeerCount(const Incident& incident, Report report)
      : category_(incident.subject.category),
        name_(incident.subject.name),
        limit_ns_(incident.limit * kTickNs),
        report_(std::move(report)) {}

  void event(const Event& event) override {
    if (event.category != category_ || event.name != name_) return;
    ++total_;
    if (event.end_ns - event.start_ns > limit_ns_) ++breaching_;
  }
  void end(const RecordingInfo& /*info*/) override { report_(total_, breaching_); }

 private:
  Category category_;
  std::string name_;
  std::int64_t limit_ns_;
  Report report_;
  std::uint64_t total_ = 0;
  std::uint64_t breaching_ = 0;
};

}  // namespace contprof
