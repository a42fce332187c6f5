#include "fr_dump/analysis/diff/scale.h"

#include "fr_dump/analysis/stats/steps.h"
#include "fr_dump/model/stage.h"

namespace contprof::diff {
namespace {

double seconds_in(const std::vector<Period>& periods) {
  double seconds = 0;
  for (const Period& period : periods) seconds += period.seconds();
  return seconds;
}

double one_over(double part, double whole) { return part > 1e-9 ? whole / part : 1; }

}  // namespace

views::Gaps time_in_spans(Process& process) {
  views::Gaps spans;
  selecting::scan(process, selecting::kNoTime, [&spans](const Event& event) {
    if ((event.category == Category::kSpan || views::is_step(event)) &&
        (event.flags & kUnfinished) == 0) {
      spans.add({event.start_ns, event.end_ns});
    }
  });
  spans.finish();
  return spans;
}

Scale::Scale(const views::Gaps& gaps, const views::Gaps& spans, Period time, double share_of_steps)
    : spans_(&spans),
      in_steps_(one_over(share_of_steps, 1)),
      sees_any_(gaps.recorded_share(time) > 0) {
  if (gaps.periods().empty()) return;
  const std::vector<Period> rest = spans.taken_out_of({time});
  const double rest_s = seconds_in(rest);
  const double recorded_rest_s = seconds_in(gaps.taken_out_of(rest));
  elsewhere_ = one_over(recorded_rest_s, rest_s);
  in_spans_ =
      one_over(seconds_in(gaps.taken_out_of({time})) - recorded_rest_s, time.seconds() - rest_s);
}

double Scale::at(std::int64_t ns) const {
  return spans_ != nullptr && spans_->recorded_share({ns, ns + 1}) == 0 ? in_spans_ : elsewhere_;
}

}  // namespace contprof::diff
