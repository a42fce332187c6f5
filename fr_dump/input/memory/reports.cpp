#include "fr_dump/input/memory/reports.h"

#include <algorithm>

#include "recorder/ring/shared_bytes.h"

namespace contprof {
namespace {
namespace report_json {

std::int64_t time_in(const DataValue& value) {
  return std::clamp<std::int64_t>(value.integer().value_or(0), 0, INT64_MAX / 4);
}

std::int64_t number_in(std::string_view name, const DataValue& value) {
  return name.ends_with("_ns") ? time_in(value) : size_in(value);
}

memory::History history_in(const DataValue& columns) {
  constexpr std::size_t kMostRows = 1024;
  memory::History rows;
  for (std::size_t i = 0; i < std::min(columns["end_ns"].list().size(), kMostRows); ++i) {
    memory::Row row{};
    for (const auto& [name, field] : memory::kColumns)
      row.*field = number_in(name, columns[name].at(i));
    if (row.begin_ns <= row.end_ns && (rows.empty() || row.begin_ns > rows.back().end_ns))
      rows.push_back(row);
  }
  return rows;
}

memory::HeapProfile heap_in(const DataValue& json) {
  memory::HeapProfile heap;
  for (const auto& [name, field] : memory::kHeapNumbers) heap.*field = number_in(name, json[name]);
  heap.lacks = json["lacks"].text();
  for (const DataValue* item : json["sites"].list()) {
    memory::HeapSite& site = heap.sites.emplace_back();
    site.bytes = size_in((*item)["bytes"]);
    site.library = (*item)["library"].text();
    for (const DataValue* low : (*item)["lows"].list()) site.lows.push_back(size_in(*low));
    for (const DataValue* frame : (*item)["stack"].list())
      site.stack.push_back(frame_in(frame->at(0), frame->at(1), frame->at(2)));
  }
  return heap;
}

}  // namespace report_json
}  // namespace

MemoryReport parse_memory_report(std::string_view json) {
  const DataTree tree = read_data(read_from(json));
  const DataValue& root = tree.root();
  MemoryReport report;
  report.pid = static_cast<std::uint32_t>(size_in(root["pid"]));
  report.program = root["program"].text();
  report.is_helper = root["is_helper"].is_true();
  const auto* kind = std::ranges::find(memory::kLimitKindNames, root["limit_kind"].text());
  if (kind != memory::kLimitKindNames.end())
    report.limit_kind = static_cast<memory::LimitKind>(kind - memory::kLimitKindNames.begin());
  report.dev_shm_size = size_in(root["dev_shm_size"]);
  report.counts_kills_of_host = root["counts_kills_of_host"].is_true();
  report.later_oom_kills = size_in(root["later_oom_kills"]);
  report.later_ns = report_json::time_in(root["later_ns"]);
  for (const DataValue* item : root["neighbours"].list()) {
    const DataValue& other = *item;
    report.neighbours.push_back(
        {size_in(other["bytes"]), static_cast<std::uint32_t>(size_in(other["pid"])),
         other["is_descendant"].is_true() ? 1U : 0U, padded<16>(other["name"].text())});
  }
  report.history = report_json::history_in(root["history"]);
  report.heap = report_json::heap_in(root["heap"]);
  return report;
}

const MemoryReport* RecordedMemory::report_of(std::uint32_t pid) const {
  const auto found = std::ranges::find(reports, pid, &MemoryReport::pid);
  return found != reports.end() ? &*found : nullptr;
}

RecordedMemory read_memory(const Recording& recording) {
  RecordedMemory found;
  for (const auto& [name, content] : recording.open()->attachments()) {
    try {
      if (name == kGpuMemoryAttachment) found.gpu = read_gpu_snapshot(name, read_from(content));
      if (name.substr(0, name.find('.')) != kMemoryAttachment) continue;
      MemoryReport report = parse_memory_report(content);
      if (!report.history.empty()) found.reports.push_back(std::move(report));
    } catch (const BadData&) {  // NOLINT(bugprone-empty-catch)
    }
  }
  return found;
}

}  // namespace contprof
