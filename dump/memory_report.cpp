#include "dump/memory_report.h"

#include <fmt/core.h>

#include "base/file.h"
#include "base/own_files.h"
#include "base/process.h"
#include "dump/json.h"
#include "recorder/ring/control_block.h"
#include "recorder/ring/memory_area.h"
#include "recorder/ring/snapshot.h"

namespace contprof {
namespace {

// Another process wrote the path, perhaps in another container, where it meant another cgroup.
void read_later_kills(const MemoryState& state, MemoryReport& report) {
  const std::string path(unpadded(state.oom_file));
  const bool is_of_cgroup =
      (path.ends_with("/memory.events") || path.ends_with("/memory.oom_control")) &&
      FileId::of_folder_with(path).inode == state.oom_folder_inode;
  if (!is_of_cgroup && !report.counts_kills_of_host) return;
  report.later_oom_kills = field_of(read_small_file(path), "oom_kill");
  report.later_ns = wall_now_ns();
}

void add_heap(Json& json, const memory::HeapProfile& heap) {
  json.open('{');
  for (const auto& [name, field] : memory::kHeapNumbers) json.field(name, heap.*field);
  json.field("lacks", heap.lacks).key("sites").open('[');
  for (const memory::HeapSite& site : heap.sites) {
    json.open('{').field("bytes", site.bytes).field("library", site.library);
    json.field("lows", site.lows).key("stack").open('[');
    for (const OwnedFrame& frame : site.stack)
      json.open('[').value(frame.function).value(frame.file).value(frame.line).close(']');
    json.close(']').close('}');
  }
  json.close(']').close('}');
}

}  // namespace

MemoryReport read_memory_report(const RingView& view, bool is_alive) {
  const MemoryArea area(view);
  const MemoryState state = area.state();
  MemoryReport report;
  report.pid = view.header().pid;
  report.program = unpadded(view.header().program);
  report.is_helper = view.control_block().is_helper.load() != 0;
  report.limit_kind = state.limit_kind;
  report.dev_shm_size = state.dev_shm_size;
  for (const memory::Neighbour& other : state.neighbours) {
    if (other.pid != 0) report.neighbours.push_back(other);
  }
  report.counts_kills_of_host = unpadded(state.oom_file) == "/proc/vmstat";
  if (!is_alive) read_later_kills(state, report);
  report.history = area.history();
  report.heap = area.heap();

  const WallClock clock = clock_of(view.header());
  const auto to_wall_time = [&clock](auto& span) {
    for (std::int64_t* ns : {&span.begin_ns, &span.end_ns})
      *ns = clock.ns(within_reach(*ns / kTickNs));
  };
  std::ranges::for_each(report.history, to_wall_time);
  if (report.heap.begin_ns != 0) to_wall_time(report.heap);
  return report;
}

std::string to_json(const MemoryReport& report) {
  std::string text;
  Json json(text);
  json.open('{').field("pid", report.pid).field("program", report.program);
  json.field("is_helper", report.is_helper);
  json.field("limit_kind", memory::kLimitKindNames[index_of(report.limit_kind)]);
  json.field("dev_shm_size", report.dev_shm_size);
  json.field("counts_kills_of_host", report.counts_kills_of_host);
  json.field("later_oom_kills", report.later_oom_kills).field("later_ns", report.later_ns);
  json.key("neighbours").open('[');
  for (const memory::Neighbour& other : report.neighbours) {
    json.open('{').field("pid", other.pid).field("name", unpadded(other.name));
    json.field("bytes", other.bytes).field("is_descendant", other.is_descendant != 0).close('}');
  }
  json.close(']').key("history").open('{');
  for (const auto& [name, field] : memory::kColumns) {
    json.key(name).open('[');
    for (const memory::Row& row : report.history) json.value(row.*field);
    json.close(']');
  }
  json.close('}');
  if (report.heap.begin_ns != 0) add_heap(json.key("heap"), report.heap);
  json.close('}');
  return text;
}

void attach_memory_report(const RingView& view, bool is_alive,
                          std::map<std::string, std::string>& attachments) {
  const MemoryReport report = read_memory_report(view, is_alive);
  if (!report.history.empty() || report.heap.begin_ns != 0)
    attachments.emplace(kMemoryAttachment, to_json(report));
}

// A limit that has since been changed was on something else.
std::int64_t used_lately(const MemoryReport& report) {
  std::int64_t used = 0;
  for (const memory::Row& row : report.history) {
    const memory::Row& last = report.history.back();
    if (row.end_ns >= last.end_ns - memory::kSecond && row.limit == last.limit)
      used = std::max(used, row.used_high);
  }
  return used;
}

double share_used(const MemoryReport& report) {
  const std::int64_t limit = report.history.empty() ? 0 : report.history.back().limit;
  return limit > 0 ? static_cast<double>(used_lately(report)) / static_cast<double>(limit) : 0;
}

bool was_near_oom(const MemoryReport& report) {
  return !memory::is_rlimit(report.limit_kind) && share_used(report) > memory::kNearLimit;
}

// A count that is read long after, or that is of the whole host, may be of another's death.
bool was_oom_killed(const MemoryReport& report) {
  if (report.history.empty() || report.later_oom_kills <= report.history.back().oom_kills)
    return false;
  const std::int64_t patience = (report.counts_kills_of_host ? 3 : 30) * memory::kSecond;
  return was_near_oom(report) || report.later_ns - report.history.back().end_ns < patience;
}

std::string share_of_limit(std::int64_t used, std::int64_t limit, memory::LimitKind kind) {
  constexpr std::array kWhose{"the host has", "its cgroup allows", "ulimit -v allows",
                              "ulimit -d allows"};
  return fmt::format("{} of the {} that {}", format_bytes(used), format_bytes(limit),
                     kWhose[index_of(kind)]);
}

}  // namespace contprof
