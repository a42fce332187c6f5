#include <algorithm>
#include <span>
#include <utility>

#include "fr_dump/analysis/summary/summary.h"

namespace contprof::summary {
namespace {

constexpr std::size_t kGroupsInFull = 4;

using Group = std::span<const ThreadView>;

std::vector<Group> groups_of(Group threads) {
  std::vector<Group> groups;
  for (auto first = threads.begin(); first != threads.end();) {
    const auto end = std::find_if(
        first, threads.end(), [&](const ThreadView& next) { return next.group != first->group; });
    groups.emplace_back(first, end);
    first = end;
  }
  return groups;
}

std::string title_of(Group group) {
  const ThreadView& first = group.front();
  const std::string name = short_text(first.name, 40);
  return group.size() == 1 ? name : fmt::format("{} and {} like it", name, group.size() - 1);
}

// Most of libc's inner functions have no symbol, and the system call says as much.
std::span<const NativeLine> telling_lines(const ThreadView& thread) {
  std::span<const NativeLine> lines = thread.native;
  while (!thread.syscall.empty() && !thread.native_cut && lines.size() > 1 &&
         lines.front().is_nameless_libc) {
    lines = lines.subspan(1);
  }
  return lines;
}

std::string place_of(const ThreadView& thread) {
  if (!thread.python.empty()) return thread.python.front();
  const std::span<const NativeLine> native = telling_lines(thread);
  const auto own = std::ranges::find(native, false, &NativeLine::is_system);
  if (!native.empty()) return (own != native.end() ? *own : native.front()).label;
  return thread.open.empty() ? "no stack" : thread.open.back().name;
}

std::string condition_of(const ThreadView& thread) {
  std::string text;
  if (thread.holds_gil) text += ", holds the GIL";
  if (thread.on_cpu) {
    text += ", running";
  } else if (!thread.state.empty() && thread.native_age_ms == 0) {
    text += ", " + thread.state + (thread.syscall.empty() ? "" : " in " + thread.syscall);
  }
  return text;
}

std::string moment_text(const Summary& summary) {
  const auto text = [](std::int64_t ns) { return format_ms(to_ms(ns)); };
  const RecordingInfo& info = summary.info;
  const std::int64_t time_ns = summary.at_trouble.time_ns;
  if (info.trigger.subject)
    return text(time_ns - info.trigger.subject->start_ns) + " into the trouble";
  return time_ns == info.end_ns ? "at the end" : text(info.end_ns - time_ns) + " before the end";
}

void add_lines(Page& page, std::string_view label, std::span<const std::string> lines,
               std::size_t most) {
  const auto row = [&](std::string_view text) {
    page.line(fmt::format("  {:<8}{}", std::exchange(label, ""), text));
  };
  const std::size_t shown = lines.size() > most + 1 ? most : lines.size();
  for (const std::string& line : lines.first(shown)) row(short_text(line, 120));
  if (shown < lines.size()) row(fmt::format("... {} more", lines.size() - shown));
}

void add_open_work(Page& page, const ThreadView& thread) {
  constexpr std::size_t kAtEitherEnd = 3;
  std::vector<std::string> lines;
  for (std::size_t i = 0; i < thread.open.size(); ++i) {
    const OpenWork& work = thread.open[i];
    if (i < kAtEitherEnd || i + kAtEitherEnd >= thread.open.size()) {
      lines.push_back(fmt::format("{}{}, for {}", short_text(work.name, 60),
                                  work.args.empty() ? "" : " (" + short_text(work.args, 36) + ")",
                                  format_ms(work.ms)));
    } else if (i == kAtEitherEnd) {
      lines.push_back(fmt::format("... {} more", thread.open_count - 2 * kAtEitherEnd));
    }
  }
  add_lines(page, "open", lines, lines.size());
}

void add_group(Page& page, Group group, std::size_t most_frames) {
  const ThreadView& thread = group.front();
  const auto note = [&page](std::string_view text) { page.line(fmt::format("{:10}{}", "", text)); };
  page.heading(fmt::format("{} (tid {})", title_of(group), thread.tid));
  add_open_work(page, thread);
  add_lines(page, "Python", thread.python, most_frames);
  if (thread.python_age_ms > 0)
    note("(last sampled " + format_ms(thread.python_age_ms) + " earlier)");
  add_lines(page, "native", labels_of(telling_lines(thread)), most_frames);
  if (thread.native.empty() && thread.state == "running") {
    page.line("  native  not taken, as it was running; native_stacks=all takes those too");
  } else if (thread.native_age_ms > 0) {
    note("(taken " + format_ms(thread.native_age_ms) + " earlier)");
  }
  if (thread.native_cut) note("(its callers could not be found)");
}

}  // namespace

void add_exceptions(Page& page, const Summary& summary) {
  const std::vector<UncaughtException>& all = summary.at_trouble.exceptions;
  for (auto each = all.rbegin(); each != all.rend(); ++each) {
    page.heading(
        fmt::format("Uncaught exception{} on {}, {} before the end (innermost frame first)",
                    each->args.empty() ? "" : " (" + short_text(each->args) + ")",
                    short_text(thread_name(summary.info, each->tid), 40),
                    format_ms(to_ms(summary.info.end_ns - each->time_ns))));
    add_lines(page, "", each->frames, each == all.rbegin() ? 8 : 1);
  }
}

void add_thread_list(Page& page, const Summary& summary, std::size_t most_groups) {
  const std::vector<Group> groups = groups_of(summary.at_trouble.threads);
  if (groups.empty()) return;
  page.heading("Threads " + moment_text(summary) + ", and how long each had been at its line");
  std::size_t left = summary.at_trouble.threads.size();
  for (const Group& group : std::span(groups).first(std::min(groups.size(), most_groups))) {
    const ThreadView& thread = group.front();
    if (summary.info.trigger.exception && thread.tid == summary.info.trigger.tid) {
      // Its last frames are only the wait for this dump.
      page.timed("", fmt::format("  {}: it raised the exception", title_of(group)));
    } else {
      page.timed(thread.python.empty() ? "" : format_ms(thread.there_ms),
                 fmt::format("  {}: {}{}", title_of(group), short_text(place_of(thread)),
                             condition_of(thread)));
    }
    left -= group.size();
  }
  if (left != 0)
    page.line(fmt::format("{:13}... {} more; --full shows more, and --json all", "", left));
}

void add_thread_stacks(Page& page, const Summary& summary) {
  const std::vector<Group> groups = groups_of(summary.at_trouble.threads);
  for (std::size_t i = 0; i < std::min(groups.size(), kGroupsInFull); ++i) {
    // Where Python's threads are known, a library's idle pool is worth only its line above.
    const ThreadView& thread = groups[i].front();
    const bool is_pool = thread.python.empty() && thread.open.empty() && !thread.in_trouble;
    if (is_pool && !groups.front().front().python.empty() &&
        (!thread.on_cpu || thread.native.empty()))
      continue;
    add_group(page, groups[i], i == 0 ? 10 : 5);
  }
}

}  // namespace contprof::summary
