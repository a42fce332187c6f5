#include "triggers/breach_text.h"

#include "recorder/text.h"

namespace contprof {

void describe_breach(const Incident& incident, const WallClock& clock, Trigger& trigger) {
  const Activity& range = incident.subject;
  const double limit_s = to_seconds(incident.rule->timing().limit);
  const Subject& subject = trigger.subject.emplace(Subject{
      std::string(traits(range.category).name), range.name, describe_args(range.args), range.tid,
      clock.ns(range.start), clock.ns(range.end), range.is_open(), limit_s * 1e3});
  trigger.merged = incident.merged;
  trigger.suppressed = incident.suppressed;
  const std::string what =
      range.category == Category::kStep ? std::to_string(range.number) : "\"" + subject.name + "\"";
  trigger.reason = subject.category + " " + what +
                   (subject.args.empty() ? "" : " (" + subject.args + ")") +
                   (subject.unfinished ? " is still open after " : " took ") +
                   format_seconds(to_seconds(range.end - range.start)) + ", over the limit of " +
                   format_seconds(limit_s);
}

}  // namespace contprof
