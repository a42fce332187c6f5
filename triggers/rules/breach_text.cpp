#include "triggers/rules/breach_text.h"

#include <fmt/core.h>

#include "base/text.h"
#include "recorder/ring/collective.h"

namespace contprof {
namespace {

std::string what_is_wrong(const Incident& incident) {
  const Activity& range = incident.subject;
  const auto text = [](Ticks ticks) { return format_seconds(to_seconds(ticks)); };
  const std::string over = ", over the limit of " + text(incident.limit);
  const Measure measure = incident.rule->measure();
  if (measure == Measure::kTimeWithoutProgress) {
    return "has not advanced for " + text(range.end - range.advanced) + over;
  }
  return (range.is_open() ? "is still open after " : "took ") + text(range.end - range.start) +
         (measure == Measure::kDuration ? over
                                        : ", but usually takes " + text(range.baseline.usual));
}

std::string describe_collective(const Incident& incident) {
  const Activity& range = incident.subject;
  const CollectiveCall call = parse_collective_args(range.args);
  const std::string peer =
      call.peer < 0 ? ""
                    : fmt::format(" {} rank {}", range.name == "send" ? "to" : "from", call.peer);
  const std::string time = format_seconds(to_seconds(range.end - range.advanced));
  return fmt::format("{} #{}{} of group {} ", range.name, range.number, peer, call.group) +
         (range.is_open() ? "has not completed after " + time
                          : "failed after " + time + ": " + incident.error);
}

}  // namespace

void describe_breach(const Incident& incident, const WallClock& clock, Trigger& trigger) {
  const Activity& range = incident.subject;
  const double limit_s = to_seconds(incident.limit);
  const Subject& subject = trigger.subject.emplace(Subject{
      std::string(traits(range.category).name), range.name, describe_args(range.args), range.tid,
      clock.ns(range.start), clock.ns(range.end), range.is_open(), limit_s * 1e3});
  trigger.merged = incident.merged;
  trigger.suppressed = incident.suppressed;
  if (range.category == Category::kCollective) {
    trigger.reason = describe_collective(incident);
    return;
  }
  const std::string what =
      range.category == Category::kStep ? std::to_string(range.number) : "\"" + subject.name + "\"";
  trigger.reason = subject.category + " " + what +
                   (subject.args.empty() ? "" : " (" + subject.args + ")") + " " +
                   what_is_wrong(incident);
}

}  // namespace contprof
