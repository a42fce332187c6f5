#include <fmt/core.h>

#include "base/text.h"
#include "dump/dump_folder.h"
#include "fr_dump/analysis/summary/summary.h"
#include "fr_dump/model/wording.h"
#include "recorder/loss.h"

namespace contprof::summary {
namespace {

double held(const CoverageInfo& coverage, const std::string& lane) {
  const auto found = coverage.held_s.find(lane);
  return found != coverage.held_s.end() ? found->second : 0;
}

void add_trigger(Page& page, const Trigger& trigger) {
  page.row("Trigger", trigger.kind.name() + (trigger.reason.empty() ? "" : ": " + trigger.reason),
           Page::kTrouble);
  page.row("", format_utc(trigger.time_ns, "at %Y-%m-%d %H:%M:%S UTC"));
  if (trigger.merged != 0) {
    page.row("", fmt::format("other breaches in this incident: {}", trigger.merged));
  }
  if (trigger.suppressed != 0) {
    page.row("", fmt::format("held back by cooldown since the last dump: {}", trigger.suppressed));
  }
}

void add_rank(Page& page, const RankInfo& place) {
  std::string text = std::to_string(place.rank);
  if (place.world_size != 0) text += fmt::format(" of {}", place.world_size);
  if (place.rank != 0 && place.clock_error_ns >= 0) {
    const double offset_s = static_cast<double>(place.clock_offset_ns) / 1e9;
    text += fmt::format("; its clock is {} {} rank 0's, within {}",
                        format_seconds(std::abs(offset_s)), offset_s < 0 ? "ahead of" : "behind",
                        format_seconds(static_cast<double>(place.clock_error_ns) / 1e9));
  }
  page.row("Rank", text);
}

void add_held(Page& page, const RecordingInfo& info) {
  const CoverageInfo& coverage = info.coverage;
  page.row("Held",
           fmt::format("{} of overview and {} of detail, for a window of {}",
                       format_seconds(held(coverage, "overview")),
                       format_seconds(held(coverage, "detail")), format_seconds(info.window_s)));
}

void add_coverage(Page& page, const RecordingInfo& info) {
  const CoverageInfo& coverage = info.coverage;
  add_held(page, info);
  if (coverage.buffer_for_window > info.buffer) {
    page.row("", fmt::format("the whole window in detail needs buffer={}, not {}",
                             format_bytes(coverage.buffer_for_window), format_bytes(info.buffer)));
  }
  if (coverage.threshold_raises + coverage.names_moved_to_detail != 0) {
    page.row("", fmt::format("to keep the overview whole: threshold raised {} times (now {}), "
                             "busy names moved to detail {} times",
                             coverage.threshold_raises, format_ms(coverage.overview_threshold_ms),
                             coverage.names_moved_to_detail));
  }
  if (coverage.before_window != 0) {
    page.row("", fmt::format("{} older events are left out", coverage.before_window));
  }

  std::string_view label = "Lost";
  for (const auto& [name, count] : coverage.lost) {
    if (count == 0) continue;
    const LossTraits* loss = loss_named(name);
    page.row(std::exchange(label, ""),
             fmt::format("{} {}{}", count, name,
                         loss != nullptr ? fmt::format(" ({})", loss->meaning) : ""),
             Page::kMissing);
  }
  if (!label.empty()) page.row(label, "nothing");

  label = "Sources";
  constexpr std::size_t kWidestRow = 90;
  std::string row;
  for (const bool on : {true, false}) {
    for (const auto& [name, status] : info.sources) {
      if (is_on(status) != on) continue;
      const std::string text = fmt::format("{} is {}", name, status);
      if (!row.empty() && row.size() + text.size() > kWidestRow) {
        page.row(std::exchange(label, ""), std::exchange(row, {}));
      }
      row += (row.empty() ? "" : "; ") + text;
    }
  }
  if (!row.empty()) page.row(label, row);
}

void add_names(Page& page, std::string_view title, const std::vector<Timing>& totals) {
  if (totals.empty()) return;
  page.heading(title);
  constexpr std::string_view kRow = " {:>9} {:>9} {:>9}  {}";
  page.timed("total", fmt::format(kRow, "count", "mean", "longest", "name"), /*style=*/"");
  for (const Timing& total : totals) {
    page.timed(
        format_ms(total.total_ms),
        fmt::format(kRow, total.count, format_ms(total.total_ms / static_cast<double>(total.count)),
                    format_ms(total.max_ms), short_text(total.name)));
  }
}

void add_stacks(Page& page, std::string_view title, const std::vector<StackTotals>& stacks,
                const RecordingInfo& info) {
  if (stacks.empty()) return;
  page.heading(title);
  for (const StackTotals& stack : stacks) {
    page.timed(format_ms(stack.ms),
               fmt::format("  {}: {}% on a CPU, {}% holding the GIL", thread_name(info, stack.tid),
                           100 * stack.on_cpu_samples / stack.samples,
                           100 * stack.gil_samples / stack.samples));
    for (const std::string& frame : stack.frames) page.line(fmt::format("{:15}{}", "", frame));
  }
}

void add_gpu_errors(Page& page, const GpuErrors& errors) {
  if (!errors.rows().empty()) page.heading("GPU errors");
  for (const GpuErrors::Row& row : errors.rows()) {
    page.line(fmt::format(
        "  GPU {}{}: {}{}{}{}", row.device, row.xid != 0 ? fmt::format(", Xid {}", row.xid) : "",
        short_text(row.error), row.count > 1 ? fmt::format(", {} times", row.count) : "",
        row.is_fatal ? "; fatal" : "",
        row.usually != "unknown" ? "; usually a fault of the " + short_text(row.usually) : ""));
  }
}

void add_pending(Page& page, const Summary& summary) {
  if (summary.pending.empty() && summary.pending_launches == 0) return;
  page.heading("Pending on the GPU");
  for (const PendingWork& work : summary.pending) {
    page.line(fmt::format("  GPU {}, stream {}: {}{}{}", work.device, work.stream,
                          short_text(work.name),
                          work.launched_by.empty() ? "" : ", launched by " + work.launched_by,
                          work.count > 1 ? fmt::format(", and {} behind it", work.count - 1) : ""));
  }
  if (summary.pending_launches != 0) {
    page.line(
        fmt::format("  launches whose work was not seen to finish: {}", summary.pending_launches));
  }
}

}  // namespace

void add_brief_summary(Page& page, const Summary& summary, const std::string& path) {
  const RecordingInfo& info = summary.info;
  page.row("Dump", path);
  page.row("Process", fmt::format("{}{}, pid {} on {}",
                                  info.rank ? fmt::format("rank {}, ", info.rank->rank) : "",
                                  info.program, info.pid, info.host));
  add_trigger(page, info.trigger);
  add_held(page, info);
  std::vector<std::string> lost;
  for (const auto& [name, count] : info.coverage.lost) {
    if (count != 0) lost.push_back(fmt::format("{} {}", count, name));
  }
  if (!lost.empty())
    page.row("Lost", listed(lost, 3) + "; --full says what that means", Page::kMissing);
  add_thread_list(page, summary, 3);
}

void add_summary(Page& page, const Summary& summary, const std::string& path) {
  const RecordingInfo& info = summary.info;

  page.row("Dump", path);
  page.row("Process", fmt::format("{}, pid {} on {}", info.program, info.pid, info.host));
  if (info.rank) add_rank(page, *info.rank);
  add_trigger(page, info.trigger);
  add_coverage(page, info);
  std::string of_ops = "times include nested ops";
  if (summary.ops_recorded_share < 1) {
    const std::string share = share_text(summary.ops_recorded_share);
    page.row("Gaps",
             "to stay within max_overhead, ops were recorded for " + share + " of the time");
    of_ops += "; of the " + share + " that was recorded";
  }
  if (summary.detail_ms)
    of_ops += "; short ones are held for only " + format_ms(*summary.detail_ms);
  if (!summary.open_collectives.empty()) page.heading("Open collectives");
  for (const OpenWork& call : summary.open_collectives) {
    page.timed(format_ms(call.ms), fmt::format("  {} ({})", short_text(call.name), call.args));
  }

  add_gpu_errors(page, summary.gpu_errors);
  add_exceptions(page, summary);
  add_thread_list(page, summary, 8);
  add_stacks(page, "Where its thread was meanwhile (innermost frame first)", summary.subject_stacks,
             info);
  add_thread_stacks(page, summary);
  if (!summary.open.empty()) {
    page.heading(fmt::format("Still open ({})", summary.open_count));
    for (const OpenWork& work : summary.open) {
      page.timed(format_ms(work.ms), fmt::format("  {}{} on {}", short_text(work.name),
                                                 work.args.empty() ? "" : " (" + work.args + ")",
                                                 thread_name(info, work.tid)));
    }
  }
  add_pending(page, summary);
  add_names(page, "Top spans", summary.spans);
  add_names(page, "Top ops (" + of_ops + ")", summary.ops);
  add_names(page, summary.gaps.empty() ? "Top GPU work" : "Top GPU work (outside the gaps)",
            summary.kernels);
  add_names(page, "Gaps in the GPU's recording", summary.gaps);
  add_stacks(page, "Hottest stacks (innermost frame first)", summary.stacks, info);
}

}  // namespace contprof::summary
